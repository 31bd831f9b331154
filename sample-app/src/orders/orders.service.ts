import { Injectable } from '@nestjs/common';
import { Cachewall } from 'cachewall';
import { SALES } from '../catalogue/catalogue.service.js';
import { Database } from '../database/database.js';
import { ProductsService } from '../products/products.service.js';

export interface Order {
  id: number;
  productId: number;
  quantity: number;
  cents: number;
}

@Injectable()
export class OrdersService {
  constructor(
    private readonly wall: Cachewall,
    private readonly database: Database,
    private readonly products: ProductsService,
  ) {}

  // Evictions wait until the transaction has settled. Sent earlier, they would let a reader cache the old stock again.
  place(customerId: number, productId: number, quantity: number): Promise<Order> {
    return this.wall.transaction(() =>
      this.database.transaction(async (sql) => {
        const { cents } = await this.products.takeStock(productId, quantity, sql);
        const [order] = await sql<Order>`
          INSERT INTO orders (customer_id, product_id, quantity, cents)
          VALUES (${customerId}, ${productId}, ${quantity}, ${cents * quantity})
          RETURNING id, product_id AS "productId", quantity, cents`;
        await this.wall.evictTags(SALES);
        return order!;
      }),
    );
  }
}
