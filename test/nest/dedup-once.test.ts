import { describe, expect, jest, test } from '@jest/globals';
import { Injectable } from '@nestjs/common';
import { DedupOnce } from 'cachewall/nest';
import { BACKENDS } from '../support/walls.js';
import { useApps } from './apps.js';

interface Event {
  id: string;
  slot?: number;
  amount?: number;
}

function handlers() {
  const work = jest.fn(async (event: Event) => ({ paid: event.amount, at: new Date(7) }));
  @Injectable()
  class Handlers {
    @DedupOnce({ name: 'pay', key: (event) => event.id, fingerprint: (event) => event.amount })
    async pay(event: Event) {
      return work(event);
    }

    @DedupOnce({ mode: 'drop', key: (event) => event.id, slot: (event) => event.slot! })
    async track(event: Event): Promise<object | undefined> {
      return work(event);
    }
  }
  return { Handlers, work };
}

describe.each(BACKENDS)('@DedupOnce on a method, %s', (backend) => {
  const apps = useApps(backend);
  async function open() {
    const { Handlers, work } = handlers();
    const start = async () => (await apps.open({ providers: [Handlers] })).get(Handlers);
    const a = await start();
    return { a, b: backend === 'redis' ? await start() : a, work };
  }

  test('50 concurrent calls with one key run once, and all get the result', async () => {
    const { a, b, work } = await open();
    const calls = Array.from({ length: 50 }, (_, at) => (at % 2 ? a : b).pay({ id: 'p', amount: 5 }));
    expect(await Promise.all(calls)).toEqual(Array(50).fill({ paid: 5, at: new Date(7) }));
    expect(work).toHaveBeenCalledTimes(1);
  });

  test('a repeat with other data is a 422', async () => {
    const { a, b } = await open();
    await a.pay({ id: 'p', amount: 5 });
    await expect(b.pay({ id: 'p', amount: 6 })).rejects.toMatchObject({ status: 422, code: 'FINGERPRINT_MISMATCH' });
  });

  test('in drop mode each slot runs once, and repeats give undefined', async () => {
    const { a, b, work } = await open();
    const results = await Promise.all([a, b, a, b].map((each, at) => each.track({ id: 'r', slot: at >> 1 })));
    expect(results.filter((result) => result === undefined)).toHaveLength(2);
    expect(work.mock.calls.map(([event]) => event.slot).sort()).toEqual([0, 1]);
  });

  test.each(['pay', 'track'] as const)('%s frees its key when it throws', async (method) => {
    const { a, b, work } = await open();
    work.mockRejectedValueOnce(new Error('declined'));
    await expect(a[method]({ id: 'p', slot: 3 })).rejects.toThrow('declined');
    expect(await b[method]({ id: 'p', slot: 3 })).toBeDefined();
  });

  test('calls whose key or slot is undefined are refused, and share nothing', async () => {
    const { a, work } = await open();
    await expect(a.pay({} as Event)).rejects.toMatchObject({ code: 'INVALID_KEY' });
    await expect(a.track({ slot: 0 } as Event)).rejects.toMatchObject({ code: 'INVALID_KEY' });
    await expect(a.track({ id: 'r' })).rejects.toMatchObject({ code: 'INVALID_ARGUMENT' });
    expect(work).not.toHaveBeenCalled();
  });

  test('it works in onModuleInit, before the connection is known to be up', async () => {
    const { Handlers, work } = handlers();
    @Injectable()
    class Starter extends Handlers {
      async onModuleInit() {
        for (const id of ['p', 'p']) await Promise.all([this.pay({ id }), this.track({ id, slot: 0 })]);
      }
    }
    await apps.open({ providers: [Starter] });
    expect(work).toHaveBeenCalledTimes(2);
  });

  test('an instance that no application owns refuses to run', async () => {
    const { Handlers, work } = handlers();
    await expect(new Handlers().pay({ id: 'p' })).rejects.toThrow(/Handlers\.pay: no application owns.*forRoot/);
    expect(work).not.toHaveBeenCalled();
  });

  if (backend === 'redis') {
    test('a Redis that may evict keys stops the start', async () => {
      await apps.redis.admin.config('SET', 'maxmemory-policy', 'allkeys-lru');
      await apps.redis.admin.config('SET', 'maxmemory', '64mb');
      await expect(open()).rejects.toMatchObject({ code: 'EVICTING_REDIS' });
      await apps.redis.admin.config('SET', 'maxmemory-policy', 'noeviction');
    });
  }
});
