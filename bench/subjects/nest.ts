import 'reflect-metadata';
import type { ServerResponse } from 'node:http';
import { gzipSync } from 'node:zlib';
import fastifyCompress from '@fastify/compress';
import { CacheInterceptor, CacheModule } from '@nestjs/cache-manager';
import {
  applyDecorators,
  type CallHandler,
  ClassSerializerInterceptor,
  Controller,
  type ExecutionContext,
  Get,
  Injectable,
  Module,
  UseGuards,
  UseInterceptors,
} from '@nestjs/common';
import { NestFactory, Reflector } from '@nestjs/core';
import { FastifyAdapter, type NestFastifyApplication } from '@nestjs/platform-fastify';
import compression from 'compression';
import { map, NEVER, of } from 'rxjs';
import { Cacheable, CacheResponse, CachewallModule } from '../../dist/esm/nest/index.js';
import type { Place, Server, Side } from '../harness/scenario.js';
import { product, type Value } from '../values.js';
import { wallOptions } from './cachewall.js';
import { HOUR } from './index.js';
import { onlyOnce } from './only-once.js';

export interface NestRoute {
  value: Value;
  guarded?: boolean;
  fastify?: boolean;
  /** The application compresses its replies, and clients accept this. */
  encoding?: string;
  /** With `ClassSerializerInterceptor`, and an interceptor that puts the result in an envelope. */
  intercepted?: boolean;
}

export async function nestServer(
  side: Side,
  place: Place,
  { value, guarded, fastify, encoding, intercepted }: NestRoute,
): Promise<Server> {
  const handler = onlyOnce(() => value);
  const bytes = (encoding ? gzipSync : Buffer.from)(JSON.stringify(value));
  const described = { 'Content-Type': 'application/json', 'Content-Length': bytes.length };
  const headers = encoding ? { ...described, 'Content-Encoding': encoding } : described;
  const floor = {
    intercept(context: ExecutionContext) {
      if (intercepted) return of(value);
      context.getArgByIndex<ServerResponse>(1).writeHead(200, headers).end(bytes);
      return NEVER;
    },
  };
  const isOurs = side === 'cachewall';
  const cached = isOurs
    ? CacheResponse({ ttl: HOUR, scope: 'public' })
    : UseInterceptors(side === 'peer' ? CacheInterceptor : floor);

  @Controller()
  class Products {
    @Get('products/:id')
    @applyDecorators(...(guarded ? [UseGuards({ canActivate: () => true })] : []))
    @cached
    find(): Value {
      return handler();
    }
  }

  @Module({
    imports: [isOurs ? CachewallModule.forRoot(wallOptions(place)) : CacheModule.register({ ttl: HOUR })],
    controllers: [Products],
  })
  class App {}

  const options = { logger: false as const };
  const app = await (fastify
    ? NestFactory.create(App, new FastifyAdapter(), options)
    : NestFactory.create(App, options));
  if (encoding && fastify) await (app as NestFastifyApplication).register(fastifyCompress);
  else if (encoding) app.use(compression());
  if (intercepted) {
    const envelope = { intercept: (_: unknown, next: CallHandler) => next.handle().pipe(map((data) => ({ data }))) };
    app.useGlobalInterceptors(envelope, new ClassSerializerInterceptor(app.get(Reflector)));
  }
  const body = JSON.stringify(intercepted ? { data: value } : value);
  await app.listen(0, '127.0.0.1');
  return { port: app.getHttpServer().address().port, path: '/products/1', body, encoding };
}

@Injectable()
class ProductsService {
  @Cacheable({ ttl: HOUR, key: (id) => id })
  async withKey(id: string): Promise<Value> {
    return product(Number(id));
  }

  @Cacheable({ ttl: HOUR })
  async withDefaultKey(id: string): Promise<Value> {
    return product(Number(id));
  }
}

export async function nestService(place: Place): Promise<ProductsService> {
  @Module({ imports: [CachewallModule.forRoot(wallOptions(place))], providers: [ProductsService] })
  class App {}
  return (await NestFactory.createApplicationContext(App, { logger: false })).get(ProductsService);
}
