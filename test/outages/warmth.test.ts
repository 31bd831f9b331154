import { describe, expect, it, jest } from '@jest/globals';
import express from 'express';
import request from 'supertest';
import { cacheResponse } from '../../src/express/index.js';
import { breakerOpen, connected, entryKey, HUB, useFleet } from '../support/fleet.js';
import { startCluster, startSentinel } from '../support/topologies.js';
import { eventually, gate, later } from '../support/wait.js';
import { pausedLoader } from '../support/walls.js';

const ids = (count: number, from = 0) => Array.from({ length: count }, (_, at) => from + at);
const loadAs = (value: string) => jest.fn((keys: number[]) => new Map(keys.map((key) => [key, value])));
const down = () => Promise.reject(new Error('the origin is down'));

describe('a Redis fault discards only what was evicted', () => {
  const fleet = useFleet();
  type Peer = Awaited<ReturnType<typeof fleet.join>>;

  /** Keys 0 to 99 are cached, and then 0 and 1 are evicted. Gives a check that only those two are loaded again. */
  async function warm(writer: Peer) {
    await writer.rows.getManyOrLoad(ids(100), loadAs('old'));
    const evict = () => Promise.all([writer.rows.evict(0), writer.wall.evictTags('of 1')]);
    const expectWarm = async ({ rows }: Peer) => {
      const load = loadAs('new');
      await rows.getManyOrLoad(ids(100), load);
      expect(load.mock.calls.map(([keys]) => keys)).toEqual([[0, 1]]);
    };
    return { evict, expectWarm };
  }

  const cutOff = ({ rows }: Peer) => eventually(async () => expect(await rows.get(99)).toBeUndefined());

  it('when an instance was cut off: its memory is served again, less what it missed', async () => {
    const redis = await fleet.redis();
    const proxy = await fleet.proxy(redis);
    const [a, b] = await Promise.all([fleet.join(redis.url), fleet.join(proxy.url, { redisTimeout: 400 })]);
    const { evict, expectWarm } = await warm(a);
    await b.rows.getManyOrLoad(ids(100), loadAs('missed'));
    proxy.blackhole();
    await evict();
    await cutOff(b);
    expect(await b.rows.getOrLoad(50, () => 'during the outage')).toBe('during the outage');
    proxy.restore();
    await connected(b.wall);
    const { localHits } = b.rows.stats();
    await expectWarm(b);
    expect(b.rows.stats().localHits - localHits).toBe(98);
    expect(await b.rows.get(50)).toBe('old');
  });

  it('when the connections of a writer with many recent evictions are reset', async () => {
    const redis = await fleet.redis();
    const proxy = await fleet.proxy(redis);
    const a = await fleet.join(proxy.url);
    const { evict, expectWarm } = await warm(a);
    await Promise.all([evict(), a.rows.evictMany(ids(10_500, 1000)), a.wall.evictTags(...ids(6000))]);
    const seq = await redis.admin.hget(HUB, 'seq');
    const recovered = gate();
    a.wall.on('breaker', ({ state }) => state === 'closed' && recovered.open());
    proxy.disconnect();
    await recovered.promise;
    await connected(a.wall);
    expect(await redis.admin.hget(HUB, 'seq')).toBe(seq);
    await expectWarm(await fleet.join(redis.url));
  });

  it('when Redis restarts with its AOF', async () => {
    const redis = await fleet.redis({ args: ['--appendonly', 'yes'] });
    const a = await fleet.join(redis.url);
    const { evict, expectWarm } = await warm(a);
    await evict();
    await redis.shutDown();
    await breakerOpen(a.wall);
    await redis.restart();
    await connected(a.wall);
    await expectWarm(await fleet.join(redis.url));
  });

  it('when Redis restarts from a snapshot that lacks evictions', async () => {
    const redis = await fleet.redis();
    const a = await fleet.join(redis.url);
    const { evict, expectWarm } = await warm(a);
    await redis.admin.save();
    await evict();
    await redis.restart();
    await expectWarm(await fleet.join(redis.url));
  });

  it('when Sentinel fails over on request, while evictions go on', async () => {
    const group = fleet.own(await startSentinel());
    const [a, b] = await Promise.all([fleet.join(group.options), fleet.join(group.options)]);
    const { evict, expectWarm } = await warm(a);
    await evict();
    let isOver = false;
    const failover = group.plannedFailover().finally(() => (isOver = true));
    for (let version = 0; !isOver; version++) {
      await b.rows.getOrLoad('busy', () => `${version}`);
      const isConfirmed = await a.rows.evict('busy');
      const wasConnected = b.wall.stats().redis === 'connected';
      const read = await b.rows.get('busy');
      if (isConfirmed && wasConnected && b.wall.stats().redis === 'connected') expect(read).toBeUndefined();
    }
    await failover;
    await connected(a.wall, b.wall);
    await expectWarm(await fleet.join(group.options));
  });

  it('when Cluster fails a master over on request, with or without the coordinator', async () => {
    const cluster = fleet.own(await startCluster({ replicas: 1 }));
    const join = () => fleet.join(cluster.client({ lazyConnect: true }));
    const a = await join();
    const { evict, expectWarm } = await warm(a);
    await evict();
    for (const master of [cluster.masterOf(HUB), cluster.masters().find((each) => each !== cluster.masterOf(HUB))!]) {
      await cluster.plannedFailover(master);
      await eventually(async () => expect(await a.rows.evict(0)).toBe(true));
      await connected(a.wall);
    }
    await expectWarm(await join());
  });

  it('when a Cluster master without the coordinator is dead: the others serve, evict and store', async () => {
    const cluster = fleet.own(await startCluster());
    const join = () => fleet.join(cluster.client({ lazyConnect: true }));
    const [a, b, cold] = await Promise.all([join(), join(), join()]);
    const dead = cluster.masters().find((each) => each !== cluster.masterOf(HUB))!;
    const [lost, kept] = [true, false].map((isLost) =>
      ids(100).filter((id) => (cluster.masterOf(entryKey(id)) === dead) === isLost),
    );
    for (const { admin } of cluster.nodes) await admin.config('SET', 'cluster-require-full-coverage', 'no');
    await a.rows.getManyOrLoad(ids(100), loadAs('old'));
    await b.rows.getManyOrLoad(ids(100), loadAs('missed'));
    await dead.kill();
    await breakerOpen(a.wall);

    expect([await a.rows.evict(lost![0]!), await a.rows.evict(kept![0]!)]).toEqual([false, true]);
    expect([await b.rows.get(lost![0]!), await b.rows.get(lost![1]!)]).toEqual([undefined, 'old']);
    expect(await a.rows.getManyOrLoad([lost![0]!, kept![0]!], loadAs('new'))).toEqual(['new', 'new']);
    const load = loadAs('loaded');
    await cold.rows.getManyOrLoad(ids(100), load);
    expect(load.mock.calls.map(([keys]) => keys)).toEqual([lost]);
  });

  it('when 40,000 other keys and tags are evicted during a load', async () => {
    const a = await fleet.join((await fleet.redis()).url);
    const slow = pausedLoader();
    const reading = a.rows.getOrLoad('slow', slow.load);
    await slow.started;
    await Promise.all([a.rows.evictMany(ids(40_000)), a.wall.evictTags(...ids(40_000))]);
    slow.finish('stored');
    await reading;
    expect([await a.rows.get('slow'), a.rows.stats().refusedWrites]).toEqual(['stored', 0]);
  });
});

describe('an instance that is cut off', () => {
  const fleet = useFleet();

  async function start(options: object) {
    const redis = await fleet.redis();
    const { wall, rows: plain } = await fleet.join(redis.url, { outageTtl: 0 });
    const cache = wall.cache<string>('held', { ttl: '1h', ...options });
    await wall.ready();
    await Promise.all([cache, plain].map((each) => each.getManyOrLoad([1, 2, 3], loadAs('held'))));
    const cut = async () => {
      await redis.kill();
      await eventually(async () => expect(await plain.get(1)).toBeUndefined());
    };
    return { wall, cache, plain, cut };
  }

  it('serves what it held in place of a load that fails, is refused or times out, only with staleIfError', async () => {
    const { cache, plain, cut } = await start({ staleIfError: '1h', maxLoads: 1, maxQueued: 0, timeout: 500 });
    await cut();
    expect(await cache.getOrLoad(1, down)).toBe('held');
    const stuck = pausedLoader();
    expect(await Promise.all([cache.getOrLoad(2, stuck.load), cache.getOrLoad(3, stuck.load)])).toEqual([
      'held',
      'held',
    ]);
    stuck.finish('late');
    await expect(plain.getOrLoad(1, down)).rejects.toThrow('origin is down');
  });

  it('serves memory and its filter for staleIfDisconnected, but not what it evicted itself', async () => {
    const filter = { capacity: 10, source: () => [1, 2, 3], verify: false };
    const { cache, cut } = await start({ staleIfDisconnected: '5m', filter });
    await cut();
    expect(await cache.evict(2)).toBe(false);
    const load = loadAs('loaded');
    for (let round = 0; round < 2; round++)
      expect(await cache.getManyOrLoad([1, 2, 9], load)).toEqual(['held', 'loaded', null]);
    expect([load.mock.calls.length, cache.stats().disconnectedHits]).toEqual([1, 3]);
    expect(await later(300_000, () => cache.getManyOrLoad([1, 2, 9], loadAs('after')))).toEqual(Array(3).fill('after'));
  });

  it('marks a route’s reply that it serves for staleIfDisconnected', async () => {
    const { wall, cut } = await start({});
    const cached = cacheResponse(wall, { ttl: '1h', scope: 'public', staleIfDisconnected: '5m' });
    const server = express()
      .get('/', cached, (_, res) => void res.json('reply'))
      .listen(0, '127.0.0.1');
    fleet.own({ stop: () => server.close() });
    await new Promise((resolve) => server.once('listening', resolve));
    await request(server).get('/');
    await request(server).get('/').expect('X-Cache', 'HIT');
    await cut();
    await request(server)
      .get('/')
      .expect('X-Cache', 'STALE')
      .expect('Cache-Status', 'cachewall; hit; detail=disconnected');
  });
});

describe('a good neighbour', () => {
  const fleet = useFleet();

  it('sends Redis nothing once idle, though it has a filter and a ledger, and is right when it wakes', async () => {
    const redis = await fleet.redis();
    const { wall, rows } = await fleet.join(redis.url);
    wall.cache('filtered', { filter: { capacity: 10, source: () => [1] } });
    await wall.dedup('events', { window: '1m' }).claim('id');
    await wall.ready();
    await rows.getManyOrLoad([1, 2], loadAs('old'));
    // Longer than any timer of the library's.
    let [commands, quietSince] = [0, performance.now()];
    await eventually(async () => {
      const total = await redis.figure('total_commands_processed');
      if (total !== commands + 1) quietSince = performance.now();
      commands = total;
      expect(performance.now() - quietSince).toBeGreaterThan(2500);
    }, 20_000);
    expect(wall.stats().redis).toBe('connected');
    await (await fleet.join(redis.url)).rows.evict(1);
    expect([await rows.get(1), await rows.get(2), rows.stats().localHits]).toEqual([undefined, 'old', 1]);
  });

  it.each([
    ['with lease: false', { lease: false }, {}],
    ['on AWS Lambda', {}, { AWS_LAMBDA_FUNCTION_NAME: 'shop' }],
    ['on Vercel', {}, { VERCEL: '1' }],
    ['on Cloud Run', {}, { K_SERVICE: 'shop' }],
  ])('holds no lease %s, and still serves memory rightly', async (_, options, variables) => {
    const redis = await fleet.redis();
    const proxy = await fleet.proxy(redis);
    const a = await fleet.join(redis.url);
    const environment = jest.replaceProperty(process, 'env', { ...process.env, ...variables });
    const b = await fleet.join(proxy.url, options).finally(() => environment.restore());
    await b.rows.getManyOrLoad([1, 2], loadAs('old'));
    const held = Object.entries(await redis.admin.hgetall(HUB)).filter(
      ([field, lease]) => field[0] === '@' && /,$/.test(lease),
    );
    expect(held).toEqual([]);
    proxy.cutSubscribers();
    await a.rows.evict(1);
    expect([await b.rows.get(1), await b.rows.get(2), b.rows.stats().localHits]).toEqual([undefined, 'old', 1]);
  });

  it('loads for itself once evictions have overtaken two loads that it waited for', async () => {
    const redis = await fleet.redis();
    const [a, b] = await Promise.all([fleet.join(redis.url), fleet.join(redis.url)]);
    const lock = `${entryKey(1)}:lock`;
    await redis.admin.set(lock, 'held by others in turn', 'PX', 60_000);
    const reading = b.rows.getOrLoad(1, () => 'its own');
    let isDone = false;
    void reading.then(() => (isDone = true));
    await eventually(async () => {
      await redis.admin.publish(`${HUB}:fleet:0`, JSON.stringify(['ended', entryKey(1), 'done']));
      expect(isDone).toBe(true);
    });
    expect([await reading, await redis.admin.exists(lock)]).toEqual(['its own', 1]);
    await eventually(async () => expect(await a.rows.get(1)).toBe('its own'));
  });

  it('keeps the log within its bound', async () => {
    const redis = await fleet.redis();
    const { rows } = await fleet.join(redis.url);
    await rows.evictMany(ids(30_000).map((id) => `${id}`.padEnd(200, 'x')));
    expect(await redis.admin.memory('USAGE', `${HUB}:log`, 'SAMPLES', 0)).toBeLessThan(5 * 2 ** 20);
  });
});
