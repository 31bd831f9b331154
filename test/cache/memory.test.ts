import { describe, expect, it } from '@jest/globals';
import * as fc from 'fast-check';
import { LRUCache } from 'lru-cache';
import { Item, S3Fifo } from '../../src/cache/s3-fifo.js';
import { range } from '../support/range.js';
import { useWalls } from '../support/walls.js';

const seeded = (state: number) => () => (state = (Math.imul(state, 1664525) + 1013904223) >>> 0) / 2 ** 32;

describe('a full memory', () => {
  const walls = useWalls('embedded');
  const localBytes = 300_000;
  /** With its bookkeeping, about 200 fit. */
  const row = () => 'x'.repeat(900);

  async function open() {
    const wall = await walls.open({ localBytes });
    /** Gives the share of the reads that were hits. */
    const readerOf = (name: string, load: () => unknown = row) => {
      const cache = wall.cache(name, { ttl: '1h', settleTime: 0 });
      const read = async (ids: number[]) => {
        const before = cache.stats().localHits;
        for (const id of ids) await cache.getOrLoad(id, load);
        expect(wall.stats().localBytes).toBeLessThanOrEqual(localBytes);
        return (cache.stats().localHits - before) / ids.length;
      };
      return Object.assign(read, { cache });
    };
    return { wall, readerOf };
  }

  it.each([80, 160])('finds %i hot keys among four one-time keys for each hot read', async (hotKeys) => {
    const read = (await open()).readerOf('rows');
    const random = seeded(1);
    let [next, hits] = [1000, 0];
    for (let turn = -1500; turn < 400; turn++) {
      const hit = await read([Math.floor(random() * hotKeys)]);
      if (turn >= 0) hits += hit;
      await read(range(4, (next += 4)));
    }
    expect(hits / 400).toBeGreaterThan(0.95);
  });

  it.each([
    ['asked for once', range(2000)],
    ['retried at once', range(2000).flatMap((id) => [id, id])],
    ['that come round again', range(3).flatMap(() => range(1000))],
  ])("keeps one cache's hot set through another's unknown ids %s", async (_, ids) => {
    const { readerOf } = await open();
    const read = readerOf('rows');
    await read([...range(150), ...range(150)]);
    await readerOf('users', () => null)(ids);
    expect(await read(range(150))).toBe(1);
  });

  it('keeps a hot key through a scan that follows a new value for it', async () => {
    const read = (await open()).readerOf('rows');
    await read([1, 1, ...range(300, 1000)]);
    await read.cache.set(1, row());
    await read(range(300, 2000));
    expect(await read([1])).toBe(1);
  });

  it('gives way to a new hot set', async () => {
    const read = (await open()).readerOf('rows');
    await read(range(5).flatMap(() => range(170)));
    await read(range(6).flatMap(() => range(170, 1000)));
    expect(await read(range(170, 1000))).toBeGreaterThan(0.95);
  });

  it('gives the room of cleared entries to new ones', async () => {
    const { readerOf } = await open();
    const [old, read] = [readerOf('old'), readerOf('new')];
    await old([...range(170), ...range(170), ...range(100, 1000)]);
    await old.cache.clear();
    await read(range(170));
    expect(await read(range(170))).toBe(1);
  });

  it('keeps a large new entry for its first read, though small ones follow it', async () => {
    const { readerOf } = await open();
    const [read, large] = [readerOf('rows'), readerOf('large', () => 'x'.repeat(0.8 * localBytes))];
    await read(range(4).flatMap(() => range(190)));
    await large([1]);
    await read(range(10, 1000));
    expect(await large([1])).toBe(1);
  });
});

describe('the replacement policy', () => {
  function open(maxBytes: number) {
    const [policy, held] = [new S3Fifo(maxBytes), new Map<number, Item>()];
    class Held extends Item {
      constructor(
        readonly key: number,
        bytes: number,
      ) {
        super(bytes, Math.imul(key, 0x9e3779b1) >>> 1);
      }
      get usesToPromote() {
        return 1;
      }
      isDead = () => false;
      onRemoved = () => void held.delete(this.key);
    }
    const read = (key: number, bytes: number) => {
      if (held.has(key)) return (held.get(key)!.use(), true);
      const item = new Held(key, bytes);
      if (policy.add(item)) held.set(key, item);
      return false;
    };
    return { policy, held, read };
  }

  it.each([100, 1000, 5000])('hits more often than LRU with room for %i of 20,000 Zipf keys', (room) => {
    const [{ read }, lru, random] = [open(room * 1000), new LRUCache<number, true>({ max: room }), seeded(2)];
    let lead = 0;
    for (let turn = 0; turn < 60_000; turn++) {
      const key = Math.floor(20_000 ** random());
      lead += Number(read(key, 1000)) - Number(lru.get(key) ?? false);
      lru.set(key, true);
    }
    expect(lead).toBeGreaterThan(0);
  });

  it('stays within its bytes, counts them exactly, and holds what was just added', () => {
    const bytes = fc.oneof(fc.integer({ min: 1, max: 900 }), fc.integer({ min: 1, max: 11_000 }));
    const step = fc.record({ key: fc.nat(30), bytes, removes: fc.nat(9).map((draw) => draw === 0) });
    const property = fc.property(fc.array(step, { maxLength: 200, size: 'max' }), (steps) => {
      const { policy, held, read } = open(10_000);
      for (const { key, bytes, removes } of steps) {
        if (removes && held.has(key)) policy.remove(held.get(key)!);
        else if (!read(key, bytes) && bytes <= 9900) expect(held.get(key)?.queue).toBeDefined();
        const ghostBytes = policy.bytes - [...held.values()].reduce((sum, item) => sum + item.bytes, 0);
        expect([0, 80]).toContain(ghostBytes);
        expect(policy.bytes).toBeLessThanOrEqual(10_000);
      }
      policy.clear();
      expect(held.size).toBe(0);
    });
    fc.assert(property, { seed: 1, numRuns: 40 });
  });
});
