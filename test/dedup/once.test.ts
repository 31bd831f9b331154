import { describe, expect, it, jest } from '@jest/globals';
import type { OnceOptions } from '../../src/dedup/types.js';
import { range } from '../support/range.js';
import { eventually, gate, uniquePrefix } from '../support/wait.js';
import { code, useFleet, useServers } from './fleet.js';

const { start } = useFleet();
const { running, targets } = useServers();
const never = () => Promise.reject(new Error('The work ran again'));

class Receipt {
  total = 5n;
}

describe.each(['Redis', 'Cluster', 'embedded'] as const)('once on %s', (where) => {
  /** The ledger as two instances see it. Embedded has only one. */
  function open(options?: OnceOptions) {
    const prefix = uniquePrefix();
    const first = start({ redis: targets[where](), prefix });
    const second = where === 'embedded' ? first : start({ redis: targets[where](), prefix });
    return { a: first.once<any>('orders', options), b: second.once<any>('orders', options), first, second };
  }

  async function hold(once: ReturnType<typeof open>['a'], options = {}) {
    const [started, finish] = [gate(), gate()];
    const result = once.run('key', () => (started.open(), finish.promise), options);
    await started.promise;
    return { finish, result };
  }

  it('runs one of 50 concurrent calls, and gives each a copy of its result', async () => {
    const { a, b } = open({ classes: [Receipt] });
    const work = jest.fn(async () => ({ at: new Date(5), receipt: new Receipt() }));
    const results = await Promise.all(range(50).map((n) => (n % 2 ? a : b).run('key', work)));
    expect(work).toHaveBeenCalledTimes(1);
    expect(new Set(results).size).toBe(50);
    for (const result of results) expect(result).toStrictEqual({ at: new Date(5), receipt: new Receipt() });
  });

  it.each([undefined, null, 0, '', false])('replays the result %p', async (value) => {
    const { a, b } = open();
    await a.run('key', () => value);
    expect(await b.run('key', never)).toBe(value);
  });

  it('frees the key when the work throws, for one waiter to take', async () => {
    const { a, b, second } = open();
    const { finish, result } = await hold(a);
    const work = jest.fn(() => 'second');
    const waiters = range(5).map(() => b.run('key', work));
    await eventually(() => expect(second.stats().orders!.duplicates).toBe(5));
    finish.fail(new Error('declined'));
    await expect(result).rejects.toThrow('declined');
    expect(await Promise.all(waiters)).toEqual(range(5).map(() => 'second'));
    expect(work).toHaveBeenCalledTimes(1);
  });

  it('gives no repeat the error of a caller who cancelled or gave bad input', async () => {
    const { a } = open();
    const { finish, result } = await hold(a);
    const cancelled = range(10).map(() => a.run('key', () => AbortSignal.abort().throwIfAborted()));
    const repeats = Promise.allSettled([...cancelled, a.run('key', () => 'mine')]);
    finish.fail(new Error('bad card number'));
    await expect(result).rejects.toThrow('bad card number');
    const outcomes = await repeats;
    expect(outcomes.pop()).toEqual({ status: 'fulfilled', value: 'mine' });
    expect(outcomes).toMatchObject(range(10).map(() => ({ reason: { name: 'AbortError' } })));
  });

  it('does not let each of 40 waiters try a failing service, and leaves the key free', async () => {
    const { a, b, second } = open();
    const { finish, result } = await hold(a);
    const work = jest.fn(() => Promise.reject(new Error('service down')));
    const waiters = Promise.allSettled(range(40).map(() => b.run('key', work)));
    await eventually(() => expect(second.stats().orders!.duplicates).toBe(40));
    finish.fail(new Error('service down'));
    await expect(result).rejects.toThrow('service down');
    expect(await waiters).toMatchObject(range(40).map(() => ({ reason: { message: 'service down' } })));
    expect(work.mock.calls.length).toBeLessThanOrEqual(2);
    expect(await b.run('key', () => 'recovered')).toBe('recovered');
  });

  it('shares records between ledgers that store them under one name', async () => {
    const { first } = open();
    const [short, long] = [
      first.declareForRoutes('shared', { window: '1m' })('short'),
      first.declareForRoutes('shared', {})('long'),
    ];
    const { finish, result } = await hold(short, { fingerprint: 1 });
    await expect(long.run('key', never, { fingerprint: 2 })).rejects.toMatchObject(code('FINGERPRINT_MISMATCH'));
    const waiter = long.run('key', never);
    await eventually(() => expect(first.stats().long!.duplicates).toBe(2));
    finish.open('first');
    expect(await Promise.all([result, waiter])).toEqual(['first', 'first']);
  });

  it('refuses to wait when told not to, and stops waiting at the timeout', async () => {
    const { a, b } = open({ timeout: 50 });
    const { finish, result } = await hold(a);
    await expect(b.run('key', never, { wait: false })).rejects.toMatchObject({ code: 'IN_FLIGHT', status: 409 });
    await expect(b.run('key', never)).rejects.toMatchObject(code('TIMEOUT'));
    finish.open('first');
    await result;
    expect(await b.run('key', never, { wait: false })).toBe('first');
  });

  it('refuses other data, in flight and after, by a fingerprint taken before the work', async () => {
    const { a, b } = open();
    const cart = { item: 1, count: 2 };
    const { finish, result } = await hold(a, { fingerprint: cart });
    cart.count = 3;
    const other = () => b.run('key', never, { fingerprint: cart, wait: false });
    await expect(other()).rejects.toMatchObject(code('FINGERPRINT_MISMATCH'));
    finish.open('first');
    await result;
    await expect(other()).rejects.toMatchObject(code('FINGERPRINT_MISMATCH'));
    expect(await b.run('key', never, { fingerprint: { count: 2, item: 1 } })).toBe('first');
  });

  it.each([
    ['VALUE_TOO_LARGE', 'x'.repeat(2000)],
    ['UNSTORABLE_VALUE', { callback() {} }],
  ])('counts a run as done when its result is not kept (%s)', async (reported, value) => {
    const { a, b, first } = open({ maxResultBytes: 1000 });
    expect(await a.run('key', () => value)).toBe(value);
    await expect(b.run('key', never)).rejects.toMatchObject(code('RESULT_NOT_KEPT'));
    expect(first.errors).toMatchObject([code(reported)]);
  });

  it('starts the window when the work ends, and runs again after it', async () => {
    const { a, b } = open({ window: 200 });
    const { finish, result } = await hold(a);
    const before = performance.now();
    finish.open('first');
    await result;
    await eventually(async () => expect(await b.run('key', () => 'second')).toBe('second'));
    expect(performance.now() - before).toBeGreaterThanOrEqual(198);
  });

  it.each([undefined, null, '', {}])('refuses the key %p', async (key) => {
    await expect(open().a.run(key as any, never)).rejects.toMatchObject(code('INVALID_KEY'));
  });
});

it('does not run again for a result whose class this process has not met', async () => {
  const options = { redis: running.server.url, prefix: uniquePrefix() };
  await start(options)
    .once('orders')
    .run('key', () => new Receipt());
  await expect(start(options).once('orders').run('key', never)).rejects.toMatchObject(code('RESULT_NOT_KEPT'));
});
