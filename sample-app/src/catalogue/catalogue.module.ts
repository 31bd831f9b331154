import { Module } from '@nestjs/common';
import { ProductsModule } from '../products/products.module.js';
import { CatalogueController } from './catalogue.controller.js';
import { CatalogueService } from './catalogue.service.js';

@Module({ imports: [ProductsModule], controllers: [CatalogueController], providers: [CatalogueService] })
export class CatalogueModule {}
