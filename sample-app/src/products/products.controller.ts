import { Body, Controller, Delete, Get, HttpCode, Param, Patch, Post } from '@nestjs/common';
import { IdPipe } from '../common/validation.js';
import { NewProduct, type Product, ProductChanges } from './product.js';
import { ProductsService } from './products.service.js';

@Controller('products')
export class ProductsController {
  constructor(private readonly products: ProductsService) {}

  @Get(':id')
  find(@Param('id', IdPipe) id: number): Promise<Product> {
    return this.products.find(id);
  }

  @Post()
  create(@Body() product: NewProduct): Promise<Product> {
    return this.products.create(product);
  }

  @Patch(':id')
  update(@Param('id', IdPipe) id: number, @Body() changes: ProductChanges): Promise<Product> {
    return this.products.update(id, changes);
  }

  @Delete(':id')
  @HttpCode(204)
  remove(@Param('id', IdPipe) id: number): Promise<void> {
    return this.products.remove(id);
  }
}
