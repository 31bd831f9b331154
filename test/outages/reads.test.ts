import { describe, expect, it, jest } from '@jest/globals';
import { connected, expectCoherent, needsNoWaiting, useFleet } from '../support/fleet.js';
import type { RedisProxy } from '../support/proxy.js';
import type { RedisServer } from '../support/redis-server.js';
import { eventually } from '../support/wait.js';

type Act = (redis: RedisServer, proxy: RedisProxy) => unknown;

const fill = (limit: number) => (redis: RedisServer) => redis.admin.config('SET', 'maxmemory', limit);
const needReplicas = (count: number) => (redis: RedisServer) =>
  redis.admin.config('SET', 'min-replicas-to-write', count);

describe('reads while Redis is out', () => {
  const fleet = useFleet();

  // A replica of the test's own second server, which is frozen so that it never replaces the data.
  async function demote(redis: RedisServer) {
    const primary = await fleet.redis();
    primary.freeze();
    await redis.admin.replicaof('127.0.0.1', primary.port);
  }

  const FAULTS: [name: string, begin: Act, end: Act][] = [
    ['frozen', (redis) => redis.freeze(), (redis) => redis.thaw()],
    ['killed', (redis) => redis.kill(), (redis) => redis.restart()],
    ['behind a link that drops everything', (_, proxy) => proxy.blackhole(), (_, proxy) => proxy.restore()],
    ['full', fill(1), fill(0)],
    ['read-only', demote, (redis) => redis.admin.replicaof('NO', 'ONE')],
    ['refusing writes for lack of replicas', needReplicas(1), needReplicas(0)],
  ];

  it.each(FAULTS)(
    'all succeed within maxLoads when it is %s, and it is used again afterwards',
    async (fault, begin, end) => {
      const redis = await fleet.redis();
      // Redis 6.2 lets scripts write without the replicas, so there this fault is none.
      const isHarmless = fault.endsWith('replicas') && /redis_version:6\./.test(await redis.admin.info('server'));
      const proxy = await fleet.proxy(redis);
      const a = await fleet.join(proxy.url, { redisTimeout: 400 });
      const limited = a.wall.cache<number>('limited', { maxLoads: 4 });
      const origin = { running: 0, peak: 0 };
      const load = (id: number) => async () => {
        origin.peak = Math.max(origin.peak, ++origin.running);
        await new Promise(setImmediate);
        origin.running--;
        return id;
      };
      await begin(redis, proxy);
      // For longer than a lease, so that reads come both before and after it has run out.
      for (let from = 0, until = performance.now() + 1500; performance.now() < until; from += 50) {
        const ids = Array.from({ length: 100 }, (_, at) => from + at);
        expect(await Promise.all(ids.map((id) => limited.getOrLoad(id, load(id))))).toEqual(ids);
      }
      expect(origin.peak).toBe(4);
      if (!isHarmless) expect(fleet.errors.map(({ code }) => code)).toContain('UNAVAILABLE');

      await end(redis, proxy);
      const b = await fleet.join(redis.url);
      await eventually(() => expectCoherent(a, b));
    },
  );

  it.each(FAULTS.slice(0, 3))('wait for nothing after the first when it is %s', async (_, begin) => {
    const redis = await fleet.redis();
    const proxy = await fleet.proxy(redis);
    const { wall, rows } = await fleet.join(proxy.url, { redisTimeout: 300 });
    await begin(redis, proxy);
    expect(await rows.getOrLoad('first', () => 'loaded')).toBe('loaded');
    await eventually(() => expect(wall.stats()).toMatchObject({ breaker: 'open', redis: 'degraded' }));
    for (let id = 0, until = performance.now() + 1300; performance.now() < until; id++) {
      expect(await needsNoWaiting(rows.getOrLoad(id, () => 'loaded'))).toBe(true);
      await new Promise((resolve) => setTimeout(resolve, 20));
    }
    expect(await needsNoWaiting(rows.evict(1))).toBe(true);
  });

  it('still evict, and still hit what is there, when it is full', async () => {
    const redis = await fleet.redis();
    const [a, b] = await Promise.all([fleet.join(redis.url), fleet.join(redis.url)]);
    for (const id of [1, 2, 3, 4]) await a.rows.getOrLoad(id, () => 'old');
    await fill(1)(redis);
    for (const id of [1, 2, 3, 4]) expect(await b.rows.get(id)).toBe('old');
    expect([await a.rows.evict(1), await a.rows.set(2, 'new'), await a.wall.evictTags('of 3')]).toEqual([
      true,
      true,
      true,
    ]);
    for (const id of [1, 2, 3]) expect(await b.rows.getOrLoad(id, () => 'new')).toBe('new');
    expect(await b.rows.get(4)).toBe('old');
  });

  it('serve only what was loaded within outageTtl once the lease has run out', async () => {
    const redis = await fleet.redis();
    const { rows } = await fleet.join(redis.url, { outageTtl: '1m' });
    await rows.getOrLoad(1, () => 'before');
    await redis.kill();
    await eventually(async () => expect(await rows.get(1)).toBeUndefined());
    await rows.getOrLoad(1, () => 'during');
    const time = performance.now();
    const clock = jest.spyOn(performance, 'now');
    try {
      clock.mockReturnValue(time + 50_000);
      expect(await rows.getOrLoad(1, () => 'later')).toBe('during');
      clock.mockReturnValue(time + 60_001);
      expect(await rows.getOrLoad(1, () => 'later')).toBe('later');
    } finally {
      clock.mockRestore();
    }
    await redis.restart();
    await eventually(async () => expect(await rows.get(1)).toBeUndefined());
  });

  it.each(FAULTS.slice(0, 2))(
    'succeed from start-up when it is %s, and filters are built once it is back',
    async (_, begin, end) => {
      const redis = await fleet.redis();
      await begin(redis, undefined!);
      const wall = fleet.create(redis.url, { redisTimeout: 400 });
      const rows = wall.cache<string>('rows', {
        tags: (_, key) => [`of ${key}`],
        filter: { source: () => [1], capacity: 100 },
      });
      expect(await rows.getOrLoad(2, () => 'loaded')).toBe('loaded');
      await wall.ready();
      expect(wall.stats().redis).toBe('degraded');
      expect(await rows.evict(3)).toBe(false);

      await end(redis, undefined!);
      await connected(wall);
      await eventually(async () => expect(await rows.mightExist('never')).toBe(false));
      expect(await rows.mightExist(3)).toBe(true);
    },
  );

  it('use Redis again when a new connection was accepted but never answered', async () => {
    const redis = await fleet.redis();
    const proxy = await fleet.proxy(redis);
    const handshake = proxy.holdReplies();
    const wall = fleet.create(proxy.url, { redisTimeout: 400 });
    await handshake.reached;
    await connected(wall);
  });
});
