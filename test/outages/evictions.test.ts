import { describe, expect, it } from '@jest/globals';
import { breakerOpen, connected, entryKey, expectCoherent, useFleet } from '../support/fleet.js';
import { eventually } from '../support/wait.js';

const ids = (count: number) => Array.from({ length: count }, (_, id) => id);

describe('evictions while Redis is out of reach', () => {
  const fleet = useFleet();

  /** A reaches Redis through the proxy. */
  async function start() {
    const redis = await fleet.redis();
    const proxy = await fleet.proxy(redis);
    const [a, b] = await Promise.all([fleet.join(proxy.url, { redisTimeout: 500 }), fleet.join(redis.url)]);
    const cut = async () => (proxy.blackhole(), proxy.disconnect(), breakerOpen(a.wall));
    const restore = async () => (proxy.restore(), connected(a.wall));
    return { redis, proxy, a, b, cut, restore };
  }

  it('resolve false, are reported, and are replayed: a set as an eviction', async () => {
    const { a, b, cut, restore } = await start();
    const [otherOnA, otherOnB] = [a, b].map(({ wall }) => wall.cache('other'));
    for (const id of ids(5)) await b.rows.getOrLoad(id, () => 'old');
    await otherOnB!.getOrLoad(1, () => 'old');
    await cut();
    const results = [
      await a.rows.evict(0),
      await a.rows.set(1, 'new'),
      await a.wall.evictTags('of 2'),
      await otherOnA!.clear(),
    ];
    expect(
      await a.rows.put(
        () => 'saved',
        () => 3,
      ),
    ).toBe('saved');
    expect(results).toEqual([false, false, false, false]);
    expect(fleet.errors.filter(({ code }) => code === 'EVICTION_DEFERRED')).toHaveLength(5);
    expect(a.wall.stats().deferredEvictions).toBe(5);

    await restore();
    expect(await Promise.all(ids(5).map((id) => b.rows.get(id)))).toEqual([...ids(4).map(() => undefined), 'old']);
    expect(await otherOnB!.get(1)).toBeUndefined();
    expect(a.wall.stats().deferredEvictions).toBe(0);
  });

  it('are replayed before the instance reads from Redis again', async () => {
    const { redis, proxy, a, b, cut } = await start();
    await b.rows.getOrLoad(1, () => 'old');
    await cut();
    await a.rows.evict(1);
    const replay = proxy.hold((chunk) => chunk.includes(':fence'));
    proxy.restore();
    await replay.reached;
    expect(await redis.admin.exists(entryKey(1))).toBe(1);
    const reading = a.rows.getOrLoad(1, () => 'new');
    expect(a.wall.stats().redis).toBe('degraded');
    expect(await reading).toBe('new');
    replay.release();
  });

  it.each([
    ['a long queue', 9000, 'old'],
    ['an overflow, as a clear', 10_500, undefined],
  ])('are replayed from %s, and the filter rejects no id that was written', async (_, count, bystander) => {
    const { a, b, cut, restore } = await start();
    const database = new Set<string | number>(['bystander']);
    const [onA, onB] = [a, b].map(({ wall }) =>
      wall.cache('filtered', { ttl: '1h', filter: { source: () => [...database], capacity: 20_000 } }),
    );
    await Promise.all([a.wall.ready(), b.wall.ready()]);
    await onB!.getOrLoad('bystander', () => 'old');
    await eventually(async () => expect(await onB!.mightExist(7)).toBe(false));
    await cut();
    await Promise.all(ids(count).map((id) => (database.add(id), onA!.evict(id))));
    expect(a.wall.stats().deferredEvictions).toBeLessThanOrEqual(10_000);

    await restore();
    const expectAllAdmitted = async () => {
      for (const cache of [onA!, onB!])
        expect(await Promise.all(ids(count).map((id) => cache.mightExist(id)))).not.toContain(false);
    };
    await expectAllAdmitted();
    expect(await onB!.get('bystander')).toBe(bystander);
    await eventually(async () => expect(await onB!.mightExist('never')).toBe(false));
    await expectAllAdmitted();
  });

  it('void everything when more tags wait than can be kept', async () => {
    const { a, b, cut, restore } = await start();
    await b.rows.getOrLoad(0, () => 'old');
    await cut();
    await a.wall.evictTags(...ids(10_500).map((id) => `of ${id}`));
    await restore();
    expect(await b.rows.get(0)).toBeUndefined();
  });

  it.each([
    ['set', (rows: any) => rows.set(1, 'late-value')],
    [
      'put',
      (rows: any) =>
        rows.put(
          () => 'late-value',
          () => 1,
        ),
    ],
    ['load', (rows: any) => rows.getOrLoad(1, () => 'late-value')],
  ])('never let a %s that timed out land over newer data', async (_, write) => {
    const { redis, proxy, a, b } = await start();
    const late = proxy.hold((chunk) => chunk.includes('late-value'));
    const writing = write(a.rows);
    await late.reached;
    await writing;
    await a.wall.close();
    await b.rows.set(1, 'newer');
    late.release();
    // A's connection ends only once all that was held has run.
    await eventually(async () => expect(await redis.admin.info('clients')).toContain('connected_clients:3\r'));
    expect(await b.rows.get(1)).toBe('newer');
  });

  it('follow a demoted primary to its successor', async () => {
    const old = await fleet.redis();
    const next = await fleet.redis({ args: ['--replicaof', '127.0.0.1', `${old.port}`] });
    const address = await fleet.proxy(old);
    const a = await fleet.join(address.url);
    await a.rows.getOrLoad(1, () => 'old');
    await eventually(async () => expect(await next.admin.exists(entryKey(1))).toBe(1));
    await next.admin.replicaof('NO', 'ONE');
    // As a DNS name would: only new connections reach the successor.
    address.redirect(next.port);
    await old.admin.replicaof('127.0.0.1', next.port);
    await a.rows.evict(1);
    await eventually(async () => expect(await next.admin.exists(entryKey(1))).toBe(0));
    await connected(a.wall);
    await expectCoherent(a, await fleet.join(next.url));
  });

  it('are reported as lost when the wall closes first', async () => {
    const { a, cut } = await start();
    await cut();
    await a.rows.evict(1);
    await a.wall.close();
    expect(fleet.errors.at(-1)!.message).toMatch(/Closed with 1 evictions unconfirmed/);
  });
});
