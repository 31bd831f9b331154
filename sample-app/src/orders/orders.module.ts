import { Module } from '@nestjs/common';
import { CustomersModule } from '../customers/customers.module.js';
import { ProductsModule } from '../products/products.module.js';
import { OrdersController } from './orders.controller.js';
import { OrdersService } from './orders.service.js';

@Module({ imports: [CustomersModule, ProductsModule], controllers: [OrdersController], providers: [OrdersService] })
export class OrdersModule {}
