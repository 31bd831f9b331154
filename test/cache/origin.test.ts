import { describe, expect, it, jest } from '@jest/globals';
import { setImmediate as nextTurn } from 'node:timers/promises';
import { eventually, gate, uniquePrefix as name } from '../support/wait.js';
import { BACKENDS, pausedLoader, useWalls } from '../support/walls.js';

function peakCounter() {
  const counter = { running: 0, peak: 0 };
  const load = async () => {
    counter.peak = Math.max(counter.peak, ++counter.running);
    for (let turn = 0; turn < 5; turn++) await nextTurn();
    counter.running--;
    return 'value';
  };
  return Object.assign(counter, { load });
}

describe.each(BACKENDS)('guarding the origin (%s)', (backend) => {
  const walls = useWalls(backend);
  const open = async (options?) => (await walls.open()).cache<any>(name(), options);

  it('runs no more than maxLoads at once', async () => {
    const cache = await open({ maxLoads: 4 });
    const origin = peakCounter();
    const values = await Promise.all(Array.from({ length: 100 }, (_, id) => cache.getOrLoad(id, origin.load)));
    expect(values).toEqual(Array(100).fill('value'));
    expect(origin.peak).toBe(4);
  });

  it('refuses loads past the queue with OVERLOADED', async () => {
    const cache = await open({ maxLoads: 1, maxQueued: 1 });
    const slow = pausedLoader();
    const admitted = [cache.getOrLoad(1, slow.load), cache.getOrLoad(2, slow.load)];
    await expect(cache.getOrLoad(3, slow.load)).rejects.toMatchObject({ code: 'OVERLOADED', status: 503 });
    slow.finish('value');
    expect(await Promise.all(admitted)).toEqual(['value', 'value']);
  });

  it('times a load out, aborts its signal, and stores nothing that it gives later', async () => {
    const cache = await open({ timeout: 500 });
    const slow = pausedLoader();
    const calls = [cache.getOrLoad(1, slow.load), cache.getOrLoad(1, slow.load)];
    expect(await Promise.all(calls.map((call) => call.catch(({ code }) => code)))).toEqual(['TIMEOUT', 'TIMEOUT']);
    expect((await slow.started).signal.reason).toMatchObject({ code: 'TIMEOUT' });
    slow.finish('late');
    expect(await cache.getOrLoad(1, () => 'fresh')).toBe('fresh');
  });

  it('never deadlocks nested loads on maxLoads', async () => {
    const cache = await open({ maxLoads: 1 });
    const fibonacci = (n) =>
      cache.getOrLoad(n, async () =>
        n < 2 ? n : (await Promise.all([fibonacci(n - 1), fibonacci(n - 2)])).reduce((a, b) => a + b),
      );
    expect(await Promise.all([fibonacci(20), fibonacci(15), fibonacci(3)])).toEqual([6765, 610, 2]);
    expect(cache.stats().loads).toBe(21);
  });

  it('never deadlocks two caches that load through each other', async () => {
    const wall = await walls.open();
    const [a, b] = [wall.cache(name(), { maxLoads: 1 }), wall.cache(name(), { maxLoads: 1 })];
    const [inA, inB] = [gate(), gate()];
    const through = (other, mine, theirs) => async () => {
      mine.open();
      await theirs.promise;
      return other.getOrLoad('inner', () => 'value');
    };
    const calls = [a.getOrLoad('outer', through(b, inA, inB)), b.getOrLoad('outer', through(a, inB, inA))];
    expect(await Promise.all(calls)).toEqual(['value', 'value']);
  });

  it('holds nested loads of another cache to that cache’s maxLoads', async () => {
    const wall = await walls.open();
    const [outer, inner] = [wall.cache(name()), wall.cache(name(), { maxLoads: 2 })];
    const origin = peakCounter();
    await Promise.all(
      Array.from({ length: 40 }, (_, id) => outer.getOrLoad(id, () => inner.getOrLoad(id, origin.load))),
    );
    expect(origin.peak).toBe(2);
  });

  it('throws when a load needs its own key', async () => {
    const cache = await open();
    const cycle = cache.getOrLoad('a', () => cache.getOrLoad('b', () => cache.getOrLoad('a', () => 'never')));
    await expect(cycle).rejects.toMatchObject({ code: 'LOAD_CYCLE', message: expect.stringContaining('"a"') });
  });

  it('throws when two running loads need each other', async () => {
    const cache = await open();
    const [inA, inB] = [gate(), gate()];
    const needing = (key, mine, theirs) => async () => {
      mine.open();
      await theirs.promise;
      return cache.getOrLoad(key, () => 'never');
    };
    const calls = [cache.getOrLoad('a', needing('b', inA, inB)), cache.getOrLoad('b', needing('a', inB, inA))];
    expect(await Promise.all(calls.map((call) => call.catch(({ code }) => code)))).toEqual([
      'LOAD_CYCLE',
      'LOAD_CYCLE',
    ]);
  });

  it('lets running loads finish on close, then refuses calls', async () => {
    const wall = await walls.open();
    const cache = wall.cache(name());
    await cache.getOrLoad('held', () => 'value');
    const slow = pausedLoader();
    const read = cache.getOrLoad(1, async (context) => [
      await slow.load(context),
      await cache.getOrLoad(2, () => 'nested'),
    ]);
    await slow.started;
    const closed = jest.fn();
    void wall.close().then(closed);
    await nextTurn();
    expect(closed).not.toHaveBeenCalled();
    slow.finish('value');
    expect(await read).toEqual(['value', 'nested']);
    await eventually(() => expect(closed).toHaveBeenCalled());
    await expect(cache.getOrLoad('held', slow.load)).rejects.toMatchObject({ code: 'CLOSED' });
    await expect(cache.evict(1)).rejects.toMatchObject({ code: 'CLOSED' });
    expect(walls.errors).toEqual([]);
  });
});
