import { describe, expect, test } from '@jest/globals';
import { Controller, Global, Inject, Injectable, Module, Scope, UseGuards } from '@nestjs/common';
import { ContextIdFactory, LazyModuleLoader, REQUEST } from '@nestjs/core';
import { Cachewall } from 'cachewall';
import { BloomSource, Cacheable, InjectCache } from 'cachewall/nest';
import { useApps } from './apps.js';

let runs = 0;
const twice = async (call: () => Promise<unknown>) => (await call()) === (await call());

@Injectable()
class Counter {
  @Cacheable()
  async next() {
    return ++runs;
  }

  viaSelf() {
    return this.next();
  }
}

class Keyed {
  @Cacheable({ key: () => 'k' })
  async next() {
    return ++runs;
  }
}

describe('decorated providers', () => {
  const apps = useApps();

  test('a call through `this` is cached, and a plain instance passes through', async () => {
    const counter = (await apps.open({ providers: [Counter] })).get(Counter);
    expect(await counter.viaSelf()).toBe(await counter.next());
    expect(await twice(() => new Counter().next())).toBe(false);
    expect(Object.keys(counter)).toEqual([]);
  });

  test('two applications in one process have a cache each, and outlive each other', async () => {
    const [a, b] = [await apps.open({ providers: [Counter] }), await apps.open({ providers: [Counter] })];
    const [inA, inB] = [await a.get(Counter).next(), await b.get(Counter).next()];
    expect(inA).not.toBe(inB);
    await b.close();
    expect(await a.get(Counter).next()).toBe(inA);
  });

  test('subclasses have caches of their own, and an override may call its cached parent', async () => {
    @Injectable()
    class Heir extends Counter {}
    @Injectable()
    class Overrider extends Counter {
      @Cacheable()
      override async next() {
        return -(await super.next());
      }
    }
    const app = await apps.open({ providers: [Counter, Heir, Overrider] });
    const all = () => Promise.all([Counter, Heir, Overrider].map((type) => app.get(type).next()));
    const first = await all();
    expect([new Set(first.map(Math.abs)).size, await all()]).toEqual([3, first]);
    expect(Object.keys(app.get(Cachewall).stats().caches).sort()).toEqual([
      'Counter.next',
      'Heir.next',
      'Overrider.Counter.next',
      'Overrider.next',
    ]);
  });

  test('instances of a request-scoped provider share a cache, and its key can read `this`', async () => {
    @Injectable()
    class Mine {
      constructor(@Inject(REQUEST) private readonly request: { user: string }) {}

      @Cacheable({
        key() {
          return this.request.user;
        },
      })
      async get() {
        return `${this.request.user} ${++runs}`;
      }
    }
    const app = await apps.open({ providers: [Mine] });
    const as = async (user: string) => {
      const context = ContextIdFactory.create();
      app.registerRequestByContextId({ user }, context);
      return (await app.resolve(Mine, context)).get();
    };
    const [ann, bob] = [await as('ann'), await as('bob')];
    expect([ann, bob, await as('ann')]).toEqual([expect.stringMatching(/^ann/), expect.stringMatching(/^bob/), ann]);
  });

  test.each([
    ['a transient class', { useClass: Keyed, scope: Scope.TRANSIENT }],
    ['a value', { useValue: new Keyed() }],
    ['a factory', { useFactory: () => new Keyed() }],
    ['a slow factory', { useFactory: () => new Promise((resolve) => setTimeout(resolve, 20, new Keyed())) }],
    ['a transient factory', { useFactory: () => new Keyed(), scope: Scope.TRANSIENT }],
    [
      'a slow transient factory',
      { useFactory: () => new Promise((resolve) => setTimeout(resolve, 20, new Keyed())), scope: Scope.TRANSIENT },
    ],
  ])("%s is cached, even in another global module's onModuleInit", async (_, provider) => {
    let wasCached;
    @Global()
    @Module({ providers: [{ provide: 'keyed', ...provider }] })
    class Early {
      constructor(@Inject('keyed') readonly keyed: Keyed) {}
      async onModuleInit() {
        wasCached = await twice(() => this.keyed.next());
      }
    }
    const app = await apps.open({ imports: [Early] });
    expect(wasCached).toBe(true);
    expect(await twice(async () => (await app.resolve('keyed')).next())).toBe(true);
  });

  test('what a factory makes for each request is cached, and checked', async () => {
    const perRequest = (type: any) => ({ provide: type, inject: [REQUEST], useFactory: () => new type() });
    const app = await apps.open({ providers: [perRequest(Keyed), perRequest(Counter)] });
    expect(await twice(async () => (await app.resolve(Keyed)).next())).toBe(true);
    for (let round = 0; round < 2; round++) await expect(app.resolve(Counter)).rejects.toThrow('request-scoped');
  });

  test('a guard that two modules use has one cache', async () => {
    @Injectable()
    class Guard extends Counter {
      canActivate = () => true;
    }
    const imports = [0, 1].map(() => {
      @Controller()
      @UseGuards(Guard)
      class Guarded {}
      @Module({ controllers: [Guarded] })
      class Feature {}
      return Feature;
    });
    const [first, second] = (await apps.open({ imports })).get(Guard, { each: true });
    expect(first).not.toBe(second);
    expect(await first!.next()).toBe(await second!.next());
  });

  test('a lazy module gets caches, filters, factories and injection', async () => {
    const app = await apps.open({});
    @Injectable()
    class Lazy {
      constructor(@InjectCache('first named lazily') readonly cache: any) {}
      @BloomSource('first named lazily', { capacity: 10 }) ids() {
        return [1];
      }
    }
    @Module({ providers: [Counter, Lazy, { provide: Keyed, useFactory: () => new Keyed() }] })
    class LazyModule {}
    const loaded = await app.get(LazyModuleLoader).load(() => LazyModule);
    expect([await twice(() => loaded.get(Counter).next()), await twice(() => loaded.get(Keyed).next())]).toEqual([
      true,
      true,
    ]);
    await app.get(Cachewall).ready();
    const { cache } = loaded.get(Lazy);
    expect([await cache.mightExist(1), await cache.mightExist(2)]).toEqual([true, false]);
  });

  test('a lazy module that would leak is refused each time, and does not spoil the next', async () => {
    @Module({ providers: [{ provide: Counter, useClass: Counter, scope: Scope.REQUEST }] })
    class Leaky {}
    @Module({ providers: [Keyed] })
    class Sound {}
    const loader = (await apps.open({})).get(LazyModuleLoader);
    for (let round = 0; round < 2; round++) await expect(loader.load(() => Leaky)).rejects.toThrow('request-scoped');
    const sound = await loader.load(() => Sound);
    expect(await twice(() => sound.get(Keyed).next())).toBe(true);
  });
});
