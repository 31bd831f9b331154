import { NestFactory } from '@nestjs/core';
import { FastifyAdapter } from '@nestjs/platform-fastify';
import { serve } from './serve.js';
import { ShopModule } from './shop.js';

await serve(await NestFactory.create(ShopModule, new FastifyAdapter()));
