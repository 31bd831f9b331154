import { afterEach, describe, expect, it, jest } from '@jest/globals';
import { range } from '../support/range.js';
import { gate } from '../support/wait.js';
import { code, useFleet } from './fleet.js';

const { start } = useFleet();
afterEach(() => void jest.useRealTimers());

describe('embedded ledgers', () => {
  it('follow fake timers', async () => {
    jest.useFakeTimers();
    const wall = start({});
    const [track, orders] = [wall.dedup('track', { window: '1h' }), wall.once('orders', { window: '1h' })];
    const both = (result: string) =>
      Promise.all([track.claim('id'), orders.run('id', () => result), orders.run('id', () => 0)]);
    expect(await both('first')).toEqual([true, 'first', 'first']);
    jest.advanceTimersByTime(3_600_000);
    expect(await both('second')).toEqual([false, 'first', 'first']);
    jest.advanceTimersByTime(1);
    expect(await both('third')).toEqual([true, 'third', 'third']);
  });

  it('keep each record under a shared name for the window of the ledger that made it', async () => {
    jest.useFakeTimers();
    const wall = start({});
    const [short, long] = [
      wall.declareForRoutes('shared', { window: '1m' })('short'),
      wall.declareForRoutes('shared', {})('long'),
    ];
    await Promise.all([long.run('a', () => 'first'), short.run('b', () => 'first')]);
    jest.advanceTimersByTime(61_000);
    expect(await Promise.all([short.run('a', () => 'again'), long.run('b', () => 'again')])).toEqual([
      'first',
      'again',
    ]);
  });

  it('refuse when full, forget nothing early, and regain what any ledger lets expire', async () => {
    jest.useFakeTimers();
    const wall = start({ embeddedBytes: 20_000 });
    const [track, orders] = [wall.dedup('track', { window: '1h' }), wall.once('orders')];
    const outcomes = await Promise.allSettled(range(500).map((id) => track.claim(id)));
    const kept = outcomes.filter(({ status }) => status === 'fulfilled').length;
    expect(kept).toBeGreaterThan(50);
    await expect(orders.run('key', () => 1)).rejects.toMatchObject(code('UNAVAILABLE'));
    expect(await track.claimMany(range(kept))).not.toContain(true);
    jest.advanceTimersByTime(3_700_000);
    expect(await orders.run('key', () => 1)).toBe(1);
  });

  it('give back the claims of a claimMany that is refused part-way', async () => {
    const track = start({ embeddedBytes: 20_000 }).dedup('track', { window: '1h' });
    await expect(track.claimMany(range(500))).rejects.toMatchObject(code('UNAVAILABLE'));
    expect(await track.claimMany(range(50))).not.toContain(false);
  });

  it('count a run as done when there is no room for its result', async () => {
    const orders = start({ embeddedBytes: 2000 }).once('orders');
    await orders.run('key', () => 'x'.repeat(5000));
    await expect(orders.run('key', () => 1)).rejects.toMatchObject(code('RESULT_NOT_KEPT'));
  });
});

describe('declarations', () => {
  class Order {}

  it('give one object for equal options, and refuse others', () => {
    const wall = start({});
    expect(wall.dedup('a', { window: '1s' })).toBe(wall.dedup('a', { window: 1000, layout: 'packed' }));
    expect(wall.once('b', { classes: [Order] })).toBe(wall.once('b', { classes: [Order] }));
    expect(() => wall.dedup('a', { window: '2s' })).toThrow(/already declared/);
    expect(() => wall.once('a')).toThrow(/already declared/);
  });

  it('refuse bad options by name', () => {
    const wall = start({});
    expect(() => wall.dedup('a', undefined as any)).toThrow(/"window" is required/);
    expect(() => wall.dedup('a', { window: '1h', layout: 'bloom' as any })).toThrow(/"layout"/);
    expect(() => wall.once('a', { ttl: 1 } as any)).toThrow(/"ttl" is not known/);
    expect(() => wall.once('')).toThrow(/name/);
  });
});

describe('calls', () => {
  it.each([-1, 1024, 1.5, NaN, '1', null])('refuse the slot %p, and claim nothing', async (slot: any) => {
    const track = start({}).dedup('track', { window: '1h' });
    await expect(track.claimMany(['id', { id: 'id', slot }])).rejects.toMatchObject(code('INVALID_ARGUMENT'));
    expect(await track.claim('id')).toBe(true);
  });

  it('keep tenants apart unless told not to', async () => {
    const wall = start({ tenant: () => undefined });
    const track = wall.dedup('track', { window: '1h' });
    const shared = wall.dedup('shared', { window: '1h', tenant: false });
    const as = (tenant: string) =>
      wall.tenancy.run(tenant, () =>
        Promise.all([track.claim(1), shared.claim(1), wall.once('orders').run(1, () => tenant)]),
      );
    expect(await as('a')).toEqual([true, true, 'a']);
    expect(await as('b')).toEqual([true, false, 'b']);
    await expect(track.claim(1)).rejects.toMatchObject(code('NO_TENANT'));
  });

  it('are counted, and repeats are announced', async () => {
    const wall = start({});
    const listener = jest.fn();
    wall.events.on('duplicate', listener);
    const track = wall.dedup('track', { window: '1h' });
    await track.claimMany([1, 2, 1]);
    await track.release(2);
    expect(wall.stats()).toEqual({ track: { firsts: 2, duplicates: 1, released: 1, unavailable: 0 } });
    expect(listener.mock.calls).toEqual([[{ name: 'track' }]]);
  });

  it('finish before the wall closes, and are refused after', async () => {
    const wall = start({});
    const finish = gate();
    const order: string[] = [];
    const running = wall.once('orders').run(1, async () => order.push(await finish.promise));
    const closing = wall.close().then(() => order.push('closed'));
    setImmediate(() => finish.open('ran'));
    await Promise.all([running, closing]);
    expect(order).toEqual(['ran', 'closed']);
    await expect(wall.dedup('track', { window: '1h' }).claim(1)).rejects.toMatchObject(code('CLOSED'));
  });
});
