import { describe, expect, it, jest } from '@jest/globals';
import { uncached } from '../../src/index.js';
import { range } from '../support/range.js';
import { eventually, gate, later, uniquePrefix as name } from '../support/wait.js';
import { BACKENDS, pausedLoader, useWalls } from '../support/walls.js';

describe.each(BACKENDS)('entries that are built on others (%s)', (backend) => {
  const walls = useWalls(backend);

  /** A page over a product over a price. On Redis, A and B are two instances. */
  async function start(priceOptions = {}, wallOptions = {}) {
    const [prefix, prices] = [name(), new Map([1, 2].map((id) => [id, 100]))];
    const join = async () => {
      const wall = await walls.open({ defaults: { ttl: '1h', settleTime: 0 }, ...wallOptions });
      const price = wall.cache<any>(`${prefix}prices`, { tags: (_, id) => [`${prefix}${id}`], ...priceOptions });
      const [product, page] = [wall.cache<any>(`${prefix}products`), wall.cache<any>(`${prefix}pages`)];
      await wall.ready();
      const priceOf = (id: number) => price.getOrLoad(id, () => prices.get(id));
      const productOf = (id: number) => product.getOrLoad(id, async () => ({ price: await priceOf(id) }));
      const pageOf = (id: number) => page.getOrLoad(id, async () => `costs ${(await productOf(id)).price}`);
      return { wall, price, product, page, priceOf, productOf, pageOf };
    };
    const a = await join();
    return { prefix, prices, a, b: backend === 'redis' ? await join() : a, join };
  }

  const WRITES: [string, (instance: any, prefix: string) => Promise<unknown>][] = [
    ['evict', ({ price }) => price.evict(1)],
    ['evictMany', ({ price }) => price.evictMany([7, 1])],
    ['set', ({ price }) => price.set(1, 200)],
    [
      'put',
      ({ price }) =>
        price.put(
          () => 200,
          () => 1,
        ),
    ],
    ['evictTags', ({ wall }, prefix) => wall.evictTags(`${prefix}1`)],
    ['clear', ({ price }) => price.clear()],
  ];

  describe.each(WRITES)('%s of the innermost', (kind, write) => {
    it.each(['missed', 'hit in memory', 'loaded elsewhere'])('reaches the outermost, if it was %s', async (how) => {
      const { prefix, prices, a, b, join } = await start();
      if (how !== 'missed') await (how === 'hit in memory' ? a : b).productOf(1);
      for (const { pageOf } of [a, b]) expect([await pageOf(1), await pageOf(2)]).toEqual(['costs 100', 'costs 100']);
      prices.set(1, 200);
      await write(b, prefix);
      const readers = backend === 'redis' ? [await join(), a, b] : [a];
      for (const { page } of readers) {
        expect([await page.get(1), await page.get(2)]).toEqual([undefined, kind === 'clear' ? undefined : 'costs 100']);
      }
      expect(await a.pageOf(1)).toBe('costs 200');
    });

    it('keeps a running outer load from being stored, or given to later callers', async () => {
      const { prefix, prices, a, b } = await start();
      const [hasRead, resume] = [gate(), gate()];
      const slow = a.page.getOrLoad(1, async () => {
        const price = await a.priceOf(1);
        hasRead.open();
        await resume.promise;
        return `costs ${price}`;
      });
      await hasRead.promise;
      prices.set(1, 200);
      await write(b, prefix);
      const after = [a.pageOf(1), b.pageOf(1)];
      resume.open();
      expect(await Promise.all([slow, ...after])).toEqual(['costs 100', 'costs 200', 'costs 200']);
    });
  });

  it.each<[string, (instance: any) => Promise<unknown>]>([
    ['a cached absence', ({ price }) => price.getOrLoad(9, () => null)],
    ['a miss of get', ({ price }) => price.get(9)],
    ['one of many', ({ price }) => price.getManyOrLoad([8, 9], () => new Map())],
    ['an uncached result', ({ price }) => price.getOrLoad(9, () => uncached(5))],
    ['a failed load', ({ price }) => price.getOrLoad(9, () => Promise.reject(new Error('down'))).catch(() => {})],
    [
      'what a failed load had read',
      ({ product, priceOf }) => product.getOrLoad(0, async () => (await priceOf(9)).x.y).catch(() => {}),
    ],
    ['a read inside a transaction', ({ wall, priceOf }) => wall.transaction(() => priceOf(9))],
  ])('depend on %s', async (_, read) => {
    const { prefix, a, b } = await start();
    for (const evict of [() => b.price.evict(9), () => b.wall.evictTags(`${prefix}9`), () => b.price.clear()]) {
      await a.page.getOrLoad(1, async () => (await read(a), 'built'));
      expect(await b.page.get(1)).toBe('built');
      await evict();
      expect([await a.page.get(1), await b.page.get(1)]).toEqual([undefined, undefined]);
    }
  });

  it.each<[string, (instance: any) => Promise<unknown>]>([
    ['a rejected read', ({ priceOf }) => priceOf(9)],
    ['mightExist', ({ price }) => price.mightExist(9)],
  ])('depend on the filter’s answer to %s', async (_, read) => {
    for (const change of [(price) => price.admit(9), (price) => price.evict(9), (price) => price.rebuildFilter()]) {
      const { a, b } = await start({ filter: { capacity: 10, source: () => [1], verify: false } });
      await a.page.getOrLoad(1, async () => (await read(a), 'not found'));
      await b.price.admit(10);
      expect(await b.page.get(1)).toBe('not found');
      await change(b.price);
      expect([await a.page.get(1), await b.page.get(1)]).toEqual([undefined, undefined]);
    }
  });

  it('depend on collections, which depend on what they read', async () => {
    const { prefix, prices, a, b } = await start();
    const [onA, onB] = [a, b].map(({ wall, priceOf }, at) =>
      wall.list<number>(prefix, at === 1 && a === b ? undefined : { load: async () => [await priceOf(1)] }),
    );
    const read = () => a.page.getOrLoad('list', async () => (await onA!.page('all')).items);
    expect(await read()).toEqual([100]);
    await onB!.evict('all');
    expect(await a.page.get('list')).toBeUndefined();
    await read();
    prices.set(1, 200);
    await b.price.evict(1);
    expect(await read()).toEqual([200]);
  });

  it('take tags that a loader adds, and pass them on', async () => {
    const { prefix, a, b } = await start();
    a.wall.addTags('outside any load');
    const inner = () => a.product.getOrLoad(1, () => (a.wall.addTags(`${prefix}author`, 7), 'product'));
    await a.page.getOrLoad(1, inner);
    await a.page.getOrLoad(2, () => 'other');
    await b.wall.evictTags(`${prefix}author`);
    expect([await a.product.get(1), await b.page.get(1), await b.page.get(2)]).toEqual([undefined, undefined, 'other']);
    expect(() => a.wall.addTags({} as any)).toThrow('The arguments of addTags must be');
  });

  it('stay apart between tenants', async () => {
    const { prices, a, b } = await start({}, { tenant: () => undefined });
    const readAs = (tenant: string) => a.wall.withTenant(tenant, () => a.pageOf(1));
    await Promise.all(['x', 'y'].map(readAs));
    prices.set(1, 200);
    await b.wall.withTenant('x', () => b.price.evict(1));
    expect([await readAs('x'), await readAs('y')]).toEqual(['costs 200', 'costs 100']);
  });

  it('stay small when they read 10,000 tagged entries, and are still evicted with each', async () => {
    const { prefix, a, b } = await start();
    const readAll = async () => {
      await a.product.getOrLoad(1, () => 'product');
      return (await a.price.getManyOrLoad(range(10_000), (ids) => new Map(ids.map((id) => [id, id])))).length;
    };
    for (const evict of [() => b.price.evict(9999), () => b.wall.evictTags(`${prefix}5000`), () => b.price.clear()]) {
      await a.page.getOrLoad('all', readAll);
      await b.product.evict(2);
      expect(await b.page.get('all')).toBe(10_000);
      if (backend === 'redis') {
        const [report] = await reportsOf(b.wall.inspect({ cache: b.page.name, key: 'all' }));
        expect(report.bytes).toBeLessThan(300);
        expect(report.dependsOn).toEqual([
          { cache: a.product.name, key: '1' },
          { cache: a.price.name },
          { anyTag: true },
        ]);
        expect(await walls.redis.admin.keys(`*:k:${a.price.name}:*`)).toEqual([]);
      }
      await evict();
      expect([await a.page.get('all'), await b.page.get('all')]).toEqual([undefined, undefined]);
    }
  });

  it('are kept only briefly if they were built on an old value that stood in for a failed load', async () => {
    const { a } = await start({ ttl: 1, staleIfError: '1h' }, { outageTtl: 0 });
    await a.priceOf(1);
    const failing = () => a.price.getOrLoad(1, () => Promise.reject(new Error('down')));
    await eventually(async () => (await failing(), expect(a.price.stats().failedLoads).toBeGreaterThan(0)));
    await a.price.set(1, 100);
    await eventually(async () => expect(await a.price.get(1)).toBeUndefined());
    expect(await a.page.getOrLoad(1, failing)).toBe(100);
    expect(await a.page.get(1)).toBeUndefined();
  });

  it('evict nothing if one key of many is invalid', async () => {
    const { a } = await start();
    await a.priceOf(1);
    await expect(a.price.evictMany([1, {} as any])).rejects.toMatchObject({ code: 'INVALID_KEY' });
    expect([await a.price.evictMany([]), await a.price.get(1)]).toEqual([true, 100]);
  });

  if (backend === 'redis') {
    it('are announced in one message when one step has keys, tags and a put', async () => {
      const { prefix, a } = await start();
      const listener = walls.redis.admin.duplicate();
      const heard: any[] = [];
      listener.on('message', (_, text) => text.startsWith('["evicted"') && heard.push(JSON.parse(text).at(-1)));
      await listener.psubscribe(`${walls.prefix}:*`);
      listener.on('pmessage', (_, channel, text) => listener.emit('message', channel, text));
      const finish = await a.product.beginPut();
      await Promise.all(
        a.wall.inOneStep(() => [a.wall.evictTags(prefix), a.price.evictMany([1, 2]), finish(1, 'new')]),
      );
      await eventually(() =>
        expect(heard.map((all) => all.map(([kind]) => kind))).toEqual([['group', 'key', 'key', 'put']]),
      );
      listener.disconnect();
      expect(await a.product.get(1)).toBe('new');
    });

    it('show what they depend on', async () => {
      const { prefix, a } = await start({ filter: { capacity: 10, source: () => [1], verify: false } });
      await a.page.getOrLoad(1, async () => [await a.productOf(1), await a.price.getOrLoad([9, 'eu'], () => 0)]);
      expect(await reportsOf(a.wall.inspect({ cache: a.page.name, key: 1 }))).toMatchObject([
        {
          tags: [`${prefix}1`, `${prefix}9,eu`],
          dependsOn: [
            { cache: a.product.name, key: '1' },
            { cache: a.price.name, key: '1' },
            { cache: a.price.name, key: '["9","eu"]', rejected: true },
          ],
        },
      ]);
    });
  }
});

describe('settleTime', () => {
  const walls = useWalls('embedded');
  const open = async (options?) => (await walls.open()).cache<any>(name(), { ttl: '1h', tags: ['t'], ...options });

  it.each<[string, (cache: any, wall: any) => Promise<unknown>]>([
    ['its key', (cache) => cache.evict(1)],
    ['its tag', (_, wall) => wall.evictTags('t')],
    ['its cache', (cache) => cache.clear()],
  ])('ends a value that was loaded just after an eviction of %s, and what was built on it', async (_, evict) => {
    const wall = await walls.open({ defaults: { ttl: '1h' } });
    const [rows, pages] = [wall.cache('rows', { tags: ['t'] }), wall.cache('pages', { settleTime: 0 })];
    const read = (replica: string) => pages.getOrLoad(1, () => rows.getOrLoad(1, () => replica));
    await evict(rows, wall);
    expect([await read('old'), await read('new')]).toEqual(['old', 'old']);
    expect(await later(2000, () => read('new'))).toBe('new');
    expect(await later(600_000, () => read('newer'))).toBe('new');
  });

  it('leaves other keys, values that are set, and caches with 0 alone', async () => {
    const [cache, off] = [await open(), await open({ settleTime: 0 })];
    await Promise.all([cache.evict(1), cache.set(3, 'kept'), off.evict(1)]);
    await Promise.all([cache.getOrLoad(2, () => 'kept'), off.getOrLoad(1, () => 'kept')]);
    expect(await later(60_000, () => Promise.all([cache.get(2), cache.get(3), off.get(1)]))).toEqual([
      'kept',
      'kept',
      'kept',
    ]);
  });

  it('does not store a load that began within it and ended after it', async () => {
    const cache = await open();
    await cache.evict(1);
    const slow = pausedLoader();
    const reading = cache.getOrLoad(1, slow.load);
    await slow.started;
    await later(3000, async () => {
      slow.finish('old');
      expect([await reading, await cache.get(1)]).toEqual(['old', undefined]);
    });
  });

  it('spreads the ends of the entries that refill a cleared cache', async () => {
    const cache = await open({ settleTime: '100s' });
    await cache.clear();
    const load = jest.fn((ids: number[]) => new Map(ids.map((id) => [id, id])));
    await cache.getManyOrLoad(range(2000), load);
    for (let seconds = 100; seconds <= 200; seconds += 10)
      await later(seconds * 1000, () => cache.getManyOrLoad(range(2000), load));
    const reloads = load.mock.calls.slice(1).map(([ids]) => ids.length);
    expect(reloads.reduce((sum, count) => sum + count)).toBe(2000);
    expect(Math.max(...reloads)).toBeLessThan(300);
  });
});

async function reportsOf(reports: AsyncIterable<any>) {
  const all: any[] = [];
  for await (const report of reports) all.push(report);
  return all;
}
