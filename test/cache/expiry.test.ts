import { afterEach, beforeEach, describe, expect, it, jest } from '@jest/globals';
import { setTimeout as elapse } from 'node:timers/promises';
import { Cachewall } from '../../src/index.js';
import { eventually, uniquePrefix as name } from '../support/wait.js';
import { BACKENDS, pausedLoader, useWalls } from '../support/walls.js';

const down = () => Promise.reject(new Error('origin is down'));

describe.each(BACKENDS)('expiry (%s)', (backend) => {
  const walls = useWalls(backend);

  describe.each([true, false])('with local: %s', (local) => {
    const open = async (options) => (await walls.open()).cache<any>(name(), { local, ...options });

    it('serves nothing older than ttl, nullTtl or the ttl of a set', async () => {
      const cache = await open({ ttl: (value) => value.ttl, nullTtl: 30 });
      await cache.getOrLoad('short', () => ({ ttl: 30 }));
      await cache.getOrLoad('long', () => ({ ttl: '1m' }));
      await cache.getOrLoad('never', () => ({ ttl: 0 }));
      await cache.getOrLoad('absent', () => null);
      await cache.set('set', { ttl: '1m' }, { ttl: 30 });
      await elapse(50);
      const left = await Promise.all(['short', 'long', 'never', 'absent', 'set'].map((key) => cache.get(key)));
      expect(left).toEqual([undefined, { ttl: '1m' }, undefined, undefined, undefined]);
    });

    it('answers 50 reads past soft expiry at once, with one refresh', async () => {
      const cache = await open({ softTtl: 20 });
      await cache.getOrLoad(1, () => 'old');
      await elapse(40);
      const refresh = pausedLoader();
      const readAll = () => Promise.all(Array.from({ length: 50 }, () => cache.getOrLoad(1, refresh.load)));
      expect(await readAll()).toEqual(Array(50).fill('old'));
      await refresh.started;
      expect(await readAll()).toEqual(Array(50).fill('old'));
      refresh.finish('new');
      await eventually(async () => expect(await cache.get(1)).toBe('new'));
      expect(refresh.load).toHaveBeenCalledTimes(1);
    });

    it('serves the old value past ttl only if the load fails, and never after an evict', async () => {
      const cache = await open({ ttl: 20, staleIfError: '1m' });
      await Promise.all([cache.set(1, 'old'), cache.set(2, 'old'), cache.set(3, 'old')]);
      await elapse(40);
      expect(await cache.get(1)).toBeUndefined();
      expect(await cache.getOrLoad(1, down)).toBe('old');
      expect(await cache.getOrLoad(2, () => 'new')).toBe('new');

      const failing = pausedLoader();
      const read = cache.getOrLoad(3, failing.load);
      await failing.started;
      await cache.evict(3);
      failing.fail(new Error('origin is down'));
      await expect(read).rejects.toThrow('origin is down');
    });
  });
});

describe('expiry under a user’s fake timers', () => {
  let wall: Cachewall;
  const errors: string[] = [];
  beforeEach(() => {
    jest.useFakeTimers();
    errors.length = 0;
    wall = new Cachewall().on('error', ({ code }) => errors.push(code));
  });
  afterEach(async () => {
    await wall.close();
    jest.useRealTimers();
  });

  it('spreads keys written together over the last tenth of ttl', async () => {
    const cache = wall.cache('spread', { ttl: '100s' });
    const ids = Array.from({ length: 2000 }, (_, id) => id);
    await cache.getManyOrLoad(ids, () => new Map(ids.map((id) => [id, id])));
    const countLeftAfter = async (ms) => {
      jest.advanceTimersByTime(ms);
      return (await Promise.all(ids.map((id) => cache.get(id)))).filter((value) => value !== undefined).length;
    };
    let left = await countLeftAfter(89_999);
    expect(left).toBe(2000);
    for (const ms of [2501, 2500, 2500, 2500]) {
      const now = await countLeftAfter(ms);
      expect(left - now).toBeGreaterThan(350);
      left = now;
    }
    expect(left).toBe(0);
  });

  it.each([
    [{}, 2],
    [{ softTtl: false as const }, 1],
  ])('with %j has loaded %i times after a read at three quarters of ttl', async (options, loads) => {
    const cache = wall.cache('soft', { ttl: '100s', jitter: 0, ...options });
    const load = jest.fn(() => 'value');
    for (const ms of [74_999, 2, 0]) {
      await cache.getOrLoad(1, load);
      await jest.advanceTimersByTimeAsync(ms);
      if (ms === 2) expect(load).toHaveBeenCalledTimes(1);
    }
    expect(load).toHaveBeenCalledTimes(loads);
  });

  it('backs a failing refresh off, and reports it', async () => {
    const cache = wall.cache('backoff', { ttl: '1h', softTtl: '1s' });
    await cache.set(1, 'old');
    jest.advanceTimersByTime(1000);
    const load = jest.fn(down);
    for (let read = 0; read < 1000; read++) {
      expect(await cache.getOrLoad(1, load)).toBe('old');
      await jest.advanceTimersByTimeAsync(10);
    }
    // At 0, 1, 3 and 7 seconds.
    expect(load).toHaveBeenCalledTimes(4);
    expect(errors).toEqual(Array(4).fill('REFRESH_FAILED'));
  });

  it('lets a read join a running refresh once the old value has expired', async () => {
    const cache = wall.cache('join', { ttl: '10s', jitter: 0 });
    await cache.set(1, 'old');
    jest.advanceTimersByTime(9000);
    const refresh = pausedLoader();
    await cache.getOrLoad(1, refresh.load);
    await jest.advanceTimersByTimeAsync(2000);
    const late = cache.getOrLoad(1, refresh.load);
    refresh.finish('new');
    expect(await late).toBe('new');
    expect(refresh.load).toHaveBeenCalledTimes(1);
  });

  it('keeps the slot of a load that ignores its signal for one more timeout, not for ever', async () => {
    const cache = wall.cache('hung', { maxLoads: 1, timeout: '1s' });
    const hung = cache.getOrLoad(1, pausedLoader().load).catch(({ code }) => code);
    await jest.advanceTimersByTimeAsync(1500);
    expect(await hung).toBe('TIMEOUT');
    const load = jest.fn(() => 'next');
    const next = cache.getOrLoad(2, load);
    await jest.advanceTimersByTimeAsync(499);
    expect(load).not.toHaveBeenCalled();
    await jest.advanceTimersByTimeAsync(2);
    expect(await next).toBe('next');
  });
});
