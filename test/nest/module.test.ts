import { describe, expect, jest, test } from '@jest/globals';
import { Controller, Get, Injectable, Module } from '@nestjs/common';
import { Test } from '@nestjs/testing';
import { type Cache, Cachewall } from 'cachewall';
import { CACHEWALL_OPTIONS, Cacheable, CacheEvict, CachewallModule, getCacheToken, InjectCache } from 'cachewall/nest';
import request from 'supertest';
import { eventually, gate } from '../support/wait.js';
import { ADAPTERS, useApps } from './apps.js';

@Injectable()
class Consumer {
  @InjectCache('reviews') readonly reviews!: Cache<string>;
  constructor(@InjectCache('products') readonly products: Cache<string>) {}
}

describe('CachewallModule', () => {
  const apps = useApps('redis');
  const compile = async (builder: ReturnType<typeof Test.createTestingModule>) =>
    apps.closeLater(await builder.compile());

  test('forRootAsync declares caches that can be injected, from a provider that has decorators itself', async () => {
    @Injectable()
    class Secrets {
      runs = 0;
      @Cacheable() async options() {
        this.runs++;
        return { caches: { products: { ttl: '5m' } } };
      }
    }
    @Module({ providers: [Secrets], exports: [Secrets] })
    class SecretsModule {}
    const root = CachewallModule.forRootAsync({
      imports: [SecretsModule],
      inject: [Secrets],
      useFactory: async (secrets: Secrets) => ({ ...apps.wallOptions(), ...(await secrets.options()) }),
    });
    const app = await (await compile(Test.createTestingModule({ imports: [root], providers: [Consumer] }))).init();
    const wall = app.get(Cachewall);
    expect(app.get(Consumer).products).toBe(wall.cache('products', { ttl: '5m' }));
    expect(app.get(Consumer).reviews).toBe(wall.cache('reviews'));
    await Promise.all([app.get(Secrets).options(), app.get(Secrets).options()]);
    expect(app.get(Secrets).runs).toBe(2);
  });

  test('an application declares no cache that only another injects', async () => {
    expect((await apps.open({})).get(Cachewall).stats().caches).toEqual({});
  });

  test('a test can replace an injected cache', async () => {
    const builder = Test.createTestingModule({ imports: [CachewallModule.forRoot()], providers: [Consumer] });
    const app = await compile(builder.overrideProvider(getCacheToken('products')).useValue('mock'));
    expect(app.get(Consumer).products).toBe('mock');
  });

  test.each<[string, any, () => unknown]>([
    ['options', CACHEWALL_OPTIONS, () => ({})],
    ['wall', Cachewall, () => new Cachewall()],
  ])('a test can replace the %s, and so do without Redis', async (_, token, value) => {
    @Injectable()
    class Prices {
      runs = 0;
      @Cacheable({ tags: ['prices'] }) async get() {
        return ++this.runs;
      }
      @CacheEvict({ tags: ['prices'] }) async change() {}
    }
    const builder = Test.createTestingModule({
      imports: [CachewallModule.forRoot(apps.wallOptions())],
      providers: [Prices],
    });
    const prices = (await compile(builder.overrideProvider(token).useValue(value()))).get(Prices);
    expect([await prices.get(), await prices.get(), await prices.change(), await prices.get()]).toEqual([
      1,
      1,
      undefined,
      2,
    ]);
    expect(await apps.redis.admin.dbsize()).toBe(0);
  });

  test('importing the module twice is refused', async () => {
    @Module({ imports: [CachewallModule.forRoot()] })
    class Feature {}
    await expect(apps.open({ imports: [Feature] })).rejects.toThrow('imported twice');
  });

  test("faults that no caller sees go to Nest's logger", async () => {
    const logger = { log() {}, warn() {}, error: jest.fn() };
    const app = await apps.open({ wall: { logger: undefined }, prepare: (each) => each.useLogger(logger) });
    await app
      .get(Cachewall)
      .cache('c')
      .set('k', () => {});
    expect(logger.error).toHaveBeenCalledWith(expect.stringContaining('UNSTORABLE_VALUE'), undefined, 'Cachewall');
  });

  test('bad options stop the start, and leave no connection open', async () => {
    await expect(apps.open({ wall: { cahces: {} } as never })).rejects.toThrow('"cahces" is not known');
    await expect(apps.open({ wall: { caches: { c: { ttl: -1 } } } })).rejects.toThrow('cache "c": option "ttl"');
    await eventually(async () => expect(await apps.redis.admin.info('clients')).toContain('connected_clients:1\r'));
  });

  test.each(ADAPTERS)(
    'on %s, a request in flight at shutdown still evicts, and then all is closed',
    async (adapter) => {
      const [entered, stopping] = [gate(), gate()];
      @Controller()
      class Writer {
        @Get()
        @CacheEvict({ cache: 'c', key: () => 'k' })
        async write() {
          entered.open();
          await stopping.promise;
          await eventually(() => expect(app.getHttpServer().listening).toBe(false));
          return 'written';
        }
        beforeApplicationShutdown() {
          stopping.open();
        }
      }
      const app = await apps.open({ adapter, controllers: [Writer], wall: { caches: { c: {} } } });
      const other = (await apps.open({})).get(Cachewall).cache('c');
      await other.set('k', 'old');
      const reply = request(await app.getUrl())
        .get('/')
        .then(({ text }) => text);
      await entered.promise;
      await app.close();
      expect([await reply, await other.get('k')]).toEqual(['written', undefined]);
      await apps.closeAll();
      await eventually(async () => expect(await apps.redis.admin.info('clients')).toContain('connected_clients:1\r'));
    },
  );
});
