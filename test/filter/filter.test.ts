import { AsyncLocalStorage } from 'node:async_hooks';
import { describe, expect, it, jest } from '@jest/globals';
import { range } from '../../src/common/arrays.js';
import { Bits, geometryFor, hashId } from '../../src/filter/bits.js';
import { eventually, gate, uniquePrefix } from '../support/wait.js';
import { BACKENDS, useWalls } from '../support/walls.js';

const loadAll = (missing: number[]) => new Map(missing.map((id) => [id, 'loaded']));
const rejectedAmong = async (cache, ids) => {
  const answers = await Promise.all(ids.map((id) => cache.mightExist(id)));
  return ids.filter((_, at) => !answers[at]);
};

/** A source that can be stopped after it has taken its snapshot of the rows. */
function pausableSource(rows: number[]) {
  let pause;
  return {
    source: jest.fn(async function* () {
      const snapshot = [...rows];
      pause?.reached.open();
      await pause?.resume.promise;
      yield* snapshot;
    }),
    pauseNext: () => (pause = { reached: gate(), resume: gate() }),
  };
}

// With the least memory allowed no filter fits, so every look-up goes to the store.
const setUps = BACKENDS.flatMap((backend) => [true, false].map((mirrored) => ({ backend, mirrored })));

describe.each(setUps)('a bloom filter ($backend, mirrored: $mirrored)', ({ backend, mirrored }) => {
  const walls = useWalls(backend);

  /** On Redis the writer is another instance, which does not even declare the filter. */
  async function open(filter) {
    const [name, wall] = [uniquePrefix(), await walls.open(mirrored ? {} : { localBytes: 1024 })];
    const cache = wall.cache<any>(name, { filter });
    await wall.ready();
    return { wall, cache, writer: backend === 'redis' ? (await walls.open()).cache(name) : cache };
  }

  it('lets at most 40 of 20,000 unknown ids through, and every one of 100,000 real ids', async () => {
    const { cache } = await open({ capacity: 100_000, source: () => range(0, 100_000) });
    expect(cache.stats().filter).toMatchObject({ built: true, mirrored, ids: 100_000, fill: 1 });
    const load = jest.fn(() => null);
    for (let from = 100_000; from < 120_000; from += 2000) {
      await Promise.all(range(from, from + 2000).map((id) => cache.getOrLoad(id, load)));
    }
    expect(load.mock.calls.length).toBeLessThanOrEqual(40);
    expect(cache.stats().filterRejections).toBe(20_000 - load.mock.calls.length);
    if (backend === 'redis') {
      expect(await walls.redis.admin.keys(`*{${cache.name}:*}`)).toHaveLength(load.mock.calls.length);
    }
    for (let from = 0; from < 100_000; from += 5000)
      expect(await rejectedAmong(cache, range(from, from + 5000))).toEqual([]);
  });

  it('answers a rejected id with null or with `absent`, in batches too', async () => {
    const { cache } = await open({ capacity: 100, source: () => ['1', [2, 'eu']], verify: false });
    expect(await cache.getManyOrLoad([1, 5], loadAll)).toEqual(['loaded', null]);
    expect(await cache.getOrLoad(['2', 'eu'], () => 'loaded')).toBe('loaded');
    expect(await cache.getOrLoad(5, () => 'loaded', { absent: () => 'no such id' })).toBe('no such id');
  });

  it('admits the ids of set, put, evict and admit, and rows written behind its back at a rebuild', async () => {
    const rows = [1];
    const { cache, writer } = await open({ capacity: 100, source: () => rows });
    rows.push(7);
    await Promise.all([
      writer.set(2, 'set'),
      writer.put(
        () => 'put',
        () => 3,
      ),
      writer.evict(4),
      writer.admit(5, 6),
    ]);
    expect(await rejectedAmong(cache, range(1, 9))).toEqual([7, 8]);
    await cache.rebuildFilter();
    expect(await rejectedAmong(cache, range(1, 9))).toEqual([8]);
  });

  it('answers during a rebuild, and keeps ids that were added before or during it though the source missed them', async () => {
    const { source, pauseNext } = pausableSource([1]);
    const { cache, writer } = await open({ capacity: 100, source });
    await writer.admit(2);
    const { reached, resume } = pauseNext();
    const rebuilt = cache.rebuildFilter();
    await reached.promise;
    await writer.admit(3);
    expect(await rejectedAmong(cache, range(1, 5))).toEqual([4]);
    resume.open();
    await rebuilt;
    expect(await rejectedAmong(cache, range(1, 5))).toEqual([4]);
  });

  it('says "maybe" until it is built', async () => {
    const { source, pauseNext } = pausableSource([1]);
    const { reached, resume } = pauseNext();
    const wall = await walls.open();
    const cache = wall.cache(uniquePrefix(), { filter: { capacity: 100, source } });
    await reached.promise;
    expect(await cache.getOrLoad(2, () => 'loaded')).toBe('loaded');
    resume.open();
    await wall.ready();
    expect(await rejectedAmong(cache, [1, 3])).toEqual([3]);
  });

  it('grows when the source has outgrown it', async () => {
    const rows = range(0, 100);
    const { cache, writer } = await open({ capacity: 100, source: () => rows });
    await writer.admit('added before');
    rows.push(...range(100, 20_000));
    await cache.rebuildFilter();
    expect(cache.stats().filter!.capacity).toBeGreaterThanOrEqual(20_000);
    expect(await rejectedAmong(cache, [...rows, 'added before'])).toEqual([]);
    expect((await rejectedAmong(cache, range(20_000, 25_000))).length).toBeGreaterThan(4990);
  });

  it('reads its source outside the request that declares or rebuilds it, so one tenant hides no other', async () => {
    const tenantOfRequest = new AsyncLocalStorage<number>();
    // As a repository does that narrows its queries to the request's tenant.
    const source = function* () {
      yield* [1, 2].filter((id) => id === (tenantOfRequest.getStore() ?? id));
    };
    const { cache } = await tenantOfRequest.run(1, () => open({ capacity: 100, source }));
    expect(await rejectedAmong(cache, [1, 2, 3])).toEqual([3]);
    await tenantOfRequest.run(2, () => cache.rebuildFilter());
    expect(await rejectedAmong(cache, [1, 2, 3])).toEqual([3]);
  });

  it('rebuilds by itself', async () => {
    const rows = [1];
    const { cache } = await open({ capacity: 100, source: () => rows, rebuildEvery: 100 });
    rows.push(2);
    await eventually(async () => expect(await rejectedAmong(cache, [1, 2, 3])).toEqual([3]));
  });

  it.each([
    [
      'throws midway',
      function* () {
        yield 1;
        throw new Error('connection lost');
      },
      'connection lost',
    ],
    ['yields rows, not ids', () => [{ id: 1 }], 'A key must be'],
    ['never settles', () => new Promise(() => {}), 'no id for 500 ms'],
    ['gives text', () => '123', 'iterable'],
  ])('reports a source that %s, and rejects nothing', async (_, source, text) => {
    const { cache } = await open({ capacity: 100, source, timeout: 500 });
    await eventually(() =>
      expect(walls.errors[0]).toMatchObject({ code: 'FILTER_BUILD_FAILED', message: expect.stringContaining(text) }),
    );
    expect(await rejectedAmong(cache, [1, 2])).toEqual([]);
    await expect(cache.rebuildFilter()).rejects.toThrow(text);
  });
});

describe('a bloom filter in Redis', () => {
  const walls = useWalls('redis');
  const keysOf = (name) => walls.redis.admin.keys(`${walls.prefix}:{hub}:filter:${name}*`);

  async function open(name, filter, options?) {
    const wall = await walls.open(options);
    const cache = wall.cache(name, { filter });
    await wall.ready();
    return cache;
  }

  it('is built by one instance, in small keys that expire, and does not grow with rebuilds', async () => {
    const [name, source] = [uniquePrefix(), jest.fn(() => range(0, 1000))];
    const caches = await Promise.all([1, 2, 3].map(() => open(name, { capacity: 1_000_000, source })));
    expect(source).toHaveBeenCalledTimes(1);
    for (const cache of caches) expect(await rejectedAmong(cache, [999, 1000])).toEqual([1000]);
    const keys = (await keysOf(name)).filter((key) => !key.endsWith(':lock'));
    for (const key of keys) {
      expect(await walls.redis.admin.strlen(key)).toBeLessThanOrEqual(128 * 1024 + 1);
      expect(await walls.redis.admin.pttl(key)).toBeGreaterThan(0);
    }
    for (const cache of caches) await cache.rebuildFilter();
    expect(await keysOf(name)).toHaveLength(keys.length);
  });

  it('keeps an added id through rebuilds by an instance that never heard of it', async () => {
    const [name, filter] = [uniquePrefix(), { capacity: 100, source: () => [1] }];
    await (await open(name, filter)).admit(2);
    const newcomer = await open(name, filter);
    await newcomer.rebuildFilter();
    await newcomer.rebuildFilter();
    expect(await rejectedAmong(newcomer, [1, 2, 3])).toEqual([3]);
  });

  it.each([0, 1, 2])('rejects no real id when its key number %i is deleted, and repairs itself', async (at) => {
    const [name, rows] = [uniquePrefix(), range(0, 500)];
    const filter = { capacity: 1000, source: () => rows };
    const caches = [await open(name, filter), await open(name, filter, { localBytes: 1024 })];
    await caches[0]!.admit(rows[rows.push(500) - 1]!);
    const keys = (await keysOf(name)).sort();
    expect(keys).toHaveLength(3);
    await walls.redis.admin.del(keys[at]!);
    for (const cache of caches) expect(await rejectedAmong(cache, rows)).toEqual([]);
    await caches[0]!.admit(rows[rows.push(501) - 1]!);
    for (const cache of caches) expect(await rejectedAmong(cache, rows)).toEqual([]);
    await eventually(async () => expect(await rejectedAmong(caches[1], [...rows, 9999])).toEqual([9999]));
  });
});

describe('the filter’s hash', () => {
  it('is part of the stored format', () => {
    expect(['', '7', 'product-é'].map(hashId)).toEqual([
      [172690718, 139143585, 9713702],
      [747571820, 449314349, 917716343],
      [706957831, 456058310, 672982873],
    ]);
  });

  it.each([
    ['integers', (n) => `${n}`],
    ['padded text', (n) => `order-${`${n}`.padStart(24, '0')}-eu`],
    ['composite keys', (n) => JSON.stringify([`${n % 1000}`, `${Math.floor(n / 1000)}`])],
  ])('keeps the error rate on %s', (_, idOf) => {
    const bits = new Bits(geometryFor(200_000, 0.001));
    for (let n = 0; n < 200_000; n++) bits.add(hashId(idOf(n)));
    expect(range(200_000, 400_000).filter((n) => bits.has(hashId(idOf(n)))).length).toBeLessThan(200);
  });
});
