import { describe, expect, it, jest } from '@jest/globals';
import { startProxy } from '../support/proxy.js';
import { range } from '../support/range.js';
import { startRedis } from '../support/redis-server.js';
import { eventually, gate } from '../support/wait.js';
import { code, redisTime, useFleet } from './fleet.js';

jest.setTimeout(30_000);
const { start, own } = useFleet();
const EVICTING = ['--maxmemory', '64mb', '--maxmemory-policy', 'volatile-lru'];
const isScript = (chunk: string) => chunk.includes('eval');

/** An instance behind a proxy, with a short deadline, and one that is connected directly. */
async function behindProxy() {
  const server = await own(startRedis());
  const proxy = await own(startProxy(server.port));
  const near = start({ redis: proxy.url, timeout: 400 });
  const track = near.dedup('track', { window: '1h' });
  const orders = near.once('orders', { onAbandoned: 'refuse' });
  await eventually(() => Promise.all([track.claim('warm'), orders.run(Math.random(), () => 1)]));
  const far = start({ redis: server.url });
  return { server, proxy, near, track, orders, far };
}

describe('a slow or lost Redis', () => {
  it('ignores a claim that arrives after its caller was refused', async () => {
    const { server, proxy, track, far } = await behindProxy();
    const scriptRuns = async () => /cmdstat_evalsha:calls=(\d+)/.exec(await server.admin.info('commandstats'))![1];
    const held = proxy.hold(isScript);
    await expect(track.claim('id')).rejects.toMatchObject({ code: 'UNAVAILABLE', status: 503 });
    const refusedAt = await redisTime(server.admin);
    await eventually(async () => expect(await redisTime(server.admin)).toBeGreaterThan(refusedAt + 5));
    const before = await scriptRuns();
    held.release();
    await eventually(async () => expect(await scriptRuns()).not.toBe(before));
    expect(await far.dedup('track', { window: '1h' }).claim('id')).toBe(true);
  });

  it('gives back a claim whose reply came too late, and no other', async () => {
    const { proxy, track } = await behindProxy();
    const held = proxy.holdReplies();
    await expect(track.claimMany(['id', 'warm'])).rejects.toMatchObject(code('UNAVAILABLE'));
    held.release();
    await eventually(async () => expect(await track.claim('id')).toBe(true));
    expect(await track.claim('warm')).toBe(false);
  });

  it('frees a key that was won by a call which never heard of it', async () => {
    const { proxy, orders } = await behindProxy();
    const held = proxy.holdReplies();
    const refused = orders.run('key', () => 'first');
    await held.reached;
    proxy.disconnect();
    await expect(refused).rejects.toMatchObject(code('UNAVAILABLE'));
    expect(await eventually(() => orders.run('key', () => 'retry'))).toBe('retry');
  });

  it('returns a result that it cannot record, replays it meanwhile, and records it later', async () => {
    const { proxy, orders, far } = await behindProxy();
    expect(await orders.run('key', () => (proxy.blackhole(), 'paid'))).toBe('paid');
    expect(await orders.run('key', () => 'again')).toBe('paid');
    proxy.restore();
    expect(await far.once('orders', { lease: '1m' }).run('key', () => 'again')).toBe('paid');
  });

  it('does not take over a lapsed lease straight after an outage', async () => {
    const { server, proxy, near } = await behindProxy();
    const jobs = near.once('jobs');
    await server.admin.hset('p:o1:jobs:key', { fingerprint: '', owner: 'cut off too', lease: 1 });
    const recovered = new Promise((resolve) =>
      near.link.once('up', () => resolve(jobs.run('key', () => 1, { wait: false }))),
    );
    proxy.disconnect();
    await expect(recovered).rejects.toMatchObject(code('IN_FLIGHT'));
    expect(await jobs.run('key', () => 'taken over')).toBe('taken over');
  });

  it('starts up without Redis, refuses calls, and lets them through with onUnavailable: run', async () => {
    const server = await own(startRedis());
    await server.kill();
    const wall = start({ redis: server.url });
    const strict = wall.dedup('strict', { window: '1h' });
    const lax = wall.dedup('lax', { window: '1h', onUnavailable: 'run' });
    const jobs = wall.once('jobs', { onUnavailable: 'run' });
    const work = jest.fn(async () => 'ran');
    await wall.ready();
    await expect(strict.claim('id')).rejects.toMatchObject(code('UNAVAILABLE'));
    await expect(wall.once('orders').run('key', work)).rejects.toMatchObject(code('UNAVAILABLE'));
    expect(await lax.claimMany(['a', 'b'])).toEqual([true, true]);
    expect(await Promise.all(range(5).map(() => jobs.run('key', work)))).toEqual(range(5).map(() => 'ran'));
    expect(work).toHaveBeenCalledTimes(1);

    await server.restart();
    await eventually(async () => expect(await server.admin.hexists('p:o1:jobs:key', 'done')).toBe(1));
  });
});

describe('a full Redis', () => {
  it('refuses new keys, but finishes running work and replays it', async () => {
    const server = await own(startRedis());
    const wall = start({ redis: server.url });
    const [orders, track] = [wall.once('orders'), wall.dedup('track', { window: '1h' })];
    await track.claim('old');
    await orders.run('key', async () => (await server.admin.config('SET', 'maxmemory', '1'), 'paid'));
    await expect(track.claim('new')).rejects.toThrow(/OOM/);
    await expect(orders.run('new', () => 1)).rejects.toMatchObject(code('UNAVAILABLE'));
    expect(
      await start({ redis: server.url })
        .once('orders')
        .run('key', () => 'again'),
    ).toBe('paid');
    await server.admin.config('SET', 'maxmemory', '0');
    expect(await track.claimMany(['old', 'new'])).toEqual([false, true]);
  });
});

describe('a Redis that may evict', () => {
  it('is refused at start-up and on first use, unless allowed or no ledger is declared', async () => {
    const { url } = await own(startRedis({ args: EVICTING }));
    const wall = start({ redis: url });
    expect(await wall.dedup('lax', { window: '1h', allowEviction: true }).claim('id')).toBe(true);
    await wall.ready();
    const track = wall.dedup('track', { window: '1h', onUnavailable: 'run' });
    await expect(track.claim('id')).rejects.toMatchObject(code('EVICTING_REDIS'));
    await expect(wall.once('orders').run('key', () => 1)).rejects.toMatchObject(code('EVICTING_REDIS'));
    await expect(wall.ready()).rejects.toThrow(/volatile-lru/);
  });

  it('is refused after a reconnect', async () => {
    const { proxy, near, track } = await behindProxy();
    const evicting = await own(startRedis({ args: EVICTING }));
    const reconnected = gate();
    near.link.once('up', reconnected.open);
    proxy.retarget(evicting.port);
    await reconnected.promise;
    await eventually(() => expect(track.claim('id')).rejects.toMatchObject(code('EVICTING_REDIS')));
    expect(await evicting.admin.dbsize()).toBe(0);
  });

  it('is assumed when INFO is forbidden', async () => {
    const server = await own(startRedis());
    await server.admin.acl('SETUSER', 'app', 'on', '>secret', '~p:*', '+@all', '-@dangerous');
    const wall = start({
      redis: { port: server.port, host: '127.0.0.1', username: 'app', password: 'secret', enableReadyCheck: false },
    });
    await expect(wall.dedup('track', { window: '1h' }).claim('id')).rejects.toThrow(/\+info/);
    const allowed = wall.dedup('allowed', { window: '1h', allowEviction: true });
    expect(await allowed.claimMany(range(200))).not.toContain(false);
  });
});
