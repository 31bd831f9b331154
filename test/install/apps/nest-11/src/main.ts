import { NestFactory } from '@nestjs/core';
import { serve } from './serve.js';
import { ShopModule } from './shop.js';

void NestFactory.create(ShopModule).then(serve);
