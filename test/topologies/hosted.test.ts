import { readFileSync } from 'node:fs';
import { inspect } from 'node:util';
import { describe, expect, it, jest } from '@jest/globals';
import express from 'express';
import { Redis } from 'ioredis';
import request from 'supertest';
import { dedupOnce } from '../../src/express/index.js';
import { Cachewall } from '../../src/index.js';
import { diagnose } from '../../src/ops/index.js';
import { COMMANDS } from '../../src/redis/requirements.js';
import { connected, expectCoherent, useFleet } from '../support/fleet.js';
import { range } from '../support/range.js';
import { LOOPBACK, type RedisServer, type RedisServerOptions } from '../support/redis-server.js';
import { startCluster } from '../support/topologies.js';
import { eventually } from '../support/wait.js';
import { watchScripts } from './script-rules.js';

jest.setTimeout(60_000);
const fleet = useFleet();
const IDS = range(50);
const reported = () => fleet.errors.map(({ message }) => message).join('\n');

/** One endpoint that enforces slots. */
async function oneNodeCluster(options: RedisServerOptions = {}) {
  const server = await fleet.redis({ ...options, args: ['--cluster-enabled', 'yes', ...(options.args ?? [])] });
  await server.admin.call('CLUSTER', ['ADDSLOTS', ...range(16_384)]);
  await eventually(async () => expect(await server.admin.cluster('INFO')).toContain('cluster_state:ok'));
  return server;
}

async function userWith(server: RedisServer, ...rules: string[]) {
  await server.admin.acl('SETUSER', 'shop', 'reset', 'on', '>secret', 'resetchannels', ...rules);
  return `redis://shop:secret@${LOOPBACK}:${server.port}`;
}

/** Uses every feature on two instances. */
async function expectWorking(target: any) {
  const [a, b] = await Promise.all([fleet.join(target), fleet.join(target)]);
  const filter = { source: () => [1], capacity: 500_000, verify: false };
  const [filtered, remote] = [a.wall, fleet.create(target, { localBytes: 1024 })].map((wall) =>
    Object.assign(wall.cache('filtered', { version: 1, filter }), { wall }),
  );
  await Promise.all([a.wall.ready(), remote!.wall.ready()]);

  const load = jest.fn(() => 'old');
  for (const { rows } of [a, b, a]) await Promise.all(IDS.map((id) => rows.getOrLoad(id, load)));
  expect(load).toHaveBeenCalledTimes(IDS.length);
  expect(await Promise.all([a.rows.evict(1), a.rows.evict(2)])).toEqual([true, true]);
  expect(await Promise.all([1, 2, 3].map((id) => b.rows.get(id)))).toEqual([undefined, undefined, 'old']);
  await expectCoherent(a, b);
  await expect(a.rows.getOrLoad('failing', () => Promise.reject(new Error('down')))).rejects.toThrow('down');

  await filtered!.set(2, 'set');
  await filtered!.rebuildFilter();
  await eventually(async () =>
    expect(await Promise.all([1, 2, 3].map((id) => remote!.mightExist(id)))).toEqual([true, true, false]),
  );
  expect(await filtered!.getOrLoad(1, () => 'loaded')).toBe('loaded');

  for (const { wall } of [a, b]) {
    const list = wall.list('list', { load: () => IDS });
    const set = wall.set('set', { load: () => ['x', 'y'] });
    const ranking = wall.ranking('ranking', { load: () => [{ member: 'x', score: 1 }] });
    const record = wall.record('record', { load: () => ({ x: 1, y: 2 }) });
    expect([(await list.page('k')).total, await set.has('k', 'x'), await set.union('k')]).toEqual([
      50,
      true,
      ['x', 'y'],
    ]);
    expect([await ranking.top('k', 1), await ranking.between('k', 0, 2)].flat()).toHaveLength(2);
    expect([await ranking.rank('k', 'x'), await record.fields('k', 'x')]).toEqual([expect.anything(), { x: 1 }]);
    expect(await wall.once('jobs').run('key', () => (wall === a.wall ? 'first' : 'again'))).toBe('first');
    for (const layout of ['packed', 'bitmap', 'intset', 'hash', 'key'] as const) {
      const events = wall.dedup(layout, { window: '1h', layout });
      expect(new Set(await events.claimMany(range(300)))).toEqual(new Set([wall === a.wall]));
      expect([await events.release(0), await events.claim(0)]).toEqual([true, true]);
    }
  }
  await a.wall.ready();
  expect(reported()).toBe('');
}

describe('a URL is enough', () => {
  it('for one endpoint with slots, where no script breaks the rules of any service', async () => {
    const server = await oneNodeCluster({ args: ['--cluster-announce-port', '1'] });
    const stopWatching = await watchScripts(server);
    await expectWorking(server.url.replace('redis', 'valkey'));
    const { broken, called } = await stopWatching();
    expect(broken).toEqual([]);
    expect([...called]).toEqual(expect.arrayContaining(['publish', 'bitfield', 'copy', 'zadd']));
  });

  it('for a proxy with slots that hides its Cluster', async () => {
    await expectWorking(await userWith(await oneNodeCluster(), '~app:*', '&app:*', '+@all', '-cluster', '-config'));
  });

  it('for one server, where scripts declare their keys too', async () => {
    const server = await fleet.redis();
    const stopWatching = await watchScripts(server);
    await expectWorking(server.url);
    expect((await stopWatching()).broken.filter((rule) => !rule.includes('slot'))).toEqual([]);
  });

  it("for a Cluster, even if it is a replica's, and finds the records of a Cluster client", async () => {
    const cluster = fleet.own(await startCluster({ replicas: 1 }));
    await expectWorking(cluster.nodes.at(-1)!.url);
    const events = fleet.create(cluster.client({ lazyConnect: true })).dedup('packed', { window: '1h' });
    expect(await events.claimMany(range(300))).not.toContain(true);
    for (const { admin } of cluster.masters()) expect(await admin.keys('app:d1:{packed*')).not.toEqual([]);
  });

  it('with TLS options beside it', async () => {
    const { port, ca } = await fleet.redis({ tls: true, password: 'secret' });
    await expectWorking({ url: `valkeys://:secret@${LOOPBACK}:${port}`, tls: { ca } });
  });

  it('and a packed ledger keeps its records when the form of `redis` changes', async () => {
    const server = await oneNodeCluster();
    const client = new Redis.Cluster([{ host: LOOPBACK, port: server.port }], { lazyConnect: true });
    await server.admin.config('SET', 'cluster-announce-ip', LOOPBACK);
    for (const [name, first, second] of [
      ['one', server.url, client],
      ['many', client, server.url],
    ] as const) {
      const claim = (target: any) => fleet.create(target).dedup(name, { window: '1h' }).claimMany(IDS);
      expect([new Set(await claim(first)), new Set(await claim(second))]).toEqual([new Set([true]), new Set([false])]);
    }
  });
});

it('needs only the commands that docs/hosting.md lists, and checks for those', async () => {
  const page = readFileSync(new URL('../../docs/hosting.md', import.meta.url), 'utf8');
  const listed = page
    .slice(page.indexOf('| Feature'))
    .split('\n\n')[0]!
    .match(/\+[a-z|\\]+/g)!;
  await expectWorking(
    await userWith(await fleet.redis(), '~app:*', '&app:*', ...listed.filter((rule) => !rule.includes('|'))),
  );
  const checked = Object.values(COMMANDS).flatMap((names) => names.match(/\w+/g) ?? []);
  expect(listed).toEqual(expect.arrayContaining(checked.map((name) => `+${name}`)));
});

describe('a password that is rotated under load', () => {
  it.each<[string, (url: string, secret: { password: string }) => any]>([
    ['an async function', (url, secret) => ({ url, credentials: async () => ({ ...secret }) })],
    [
      "the user's client",
      (url, secret) => {
        const client = new Redis(url, { lazyConnect: true });
        Object.defineProperty(client.options, 'password', { enumerable: true, get: () => secret.password });
        return client;
      },
    ],
  ])('is named while it is wrong, and then read from %s', async (_, targetOf) => {
    const server = await fleet.redis();
    await userWith(server, '~*', '&*', '+@all');
    const secret = { password: 'secret' };
    const target = targetOf(`redis://shop@${LOOPBACK}:${server.port}`, secret);
    const [a, b] = await Promise.all([fleet.join(target), fleet.join(target)]);
    let isRotated = false;
    const load = (async () => {
      for (let id = 0; id < 100_000 && !isRotated; id++) {
        expect(await a.rows.getOrLoad(id, () => `row ${id}`)).toBe(`row ${id}`);
        await new Promise(setImmediate);
      }
    })();

    await server.admin.acl('SETUSER', 'shop', 'resetpass', '>hunter2');
    await server.admin.client('KILL', 'USER', 'shop');
    await eventually(() => expect(reported()).toMatch(/WRONGPASS.*Check the username and password/));
    expect(a.wall.health().cachewall.redis).toBe('degraded');
    secret.password = 'hunter2';
    await connected(a.wall, b.wall);
    isRotated = true;
    await load;
    await eventually(() => expectCoherent(a, b));
    expect(await a.wall.once('jobs').run(1, () => 'ran')).toBe('ran');
    expect(inspect([fleet.errors, a.wall], { depth: 20 })).not.toContain('hunter2');
  });

  it('outlasts a credentials function that fails or gives nonsense', async () => {
    const { port } = await fleet.redis({ password: 'secret' });
    const credentials = jest
      .fn<any>(() => ({ password: 'secret' }))
      .mockRejectedValueOnce(new Error('no token today'))
      .mockReturnValueOnce('secret');
    await fleet.join({ url: `redis://${LOOPBACK}:${port}`, credentials });
    expect(reported()).toMatch(/`credentials` function failed: no token today\n.*must return \{ username, password \}/);
    expect(() => new Cachewall({ prefix: 'app', redis: { port, credentials: {} as any } })).toThrow(/not a function/);
  });
});

describe('a server that cannot serve', () => {
  it.each([
    [['~app:*', '&app:*', '+@all', '-mget', '-rpush'], 'Grant +mget +rpush in'],
    [['~app:*', '&app:*', '+@all', '-@scripting'], 'Grant +eval +evalsha in'],
    [['~app:*', '&app:*', '+@all', '-subscribe'], 'Grant +subscribe in'],
    [['~app:*', '+@all'], 'Grant &app:* in'],
    [['~other:*', '&app:*', '+@all'], 'Grant ~app:* in'],
  ])('is named by ready() and the doctor, and is not connected until it is put right: %j', async (rules, fix) => {
    const server = await fleet.redis();
    const url = await userWith(server, ...rules);
    const wall = fleet.create(url);
    await expect(wall.ready()).rejects.toMatchObject({
      code: 'UNSUITABLE_REDIS',
      message: expect.stringContaining(fix),
    });
    expect(wall.health().cachewall.redis).toBe('degraded');
    await server.admin.acl('SETUSER', 'shop', '+scan');
    const { nodes } = await diagnose(url, { watch: 0, prefix: 'app', use: 'cache' });
    expect(nodes[0]!.findings[0]).toMatchObject({ severity: 'problem', summary: expect.stringContaining(fix) });

    await server.admin.acl('SETUSER', 'shop', 'allkeys', 'allchannels', '+@all');
    await eventually(async () => expect(await wall.cache('rows').set(1, 'value')).toBe(true));
    await connected(wall);
  });

  it('needs the commands of a feature only once that is declared', async () => {
    const wall = fleet.create(await userWith(await fleet.redis(), '~app:*', '&app:*', '+@all', '-zadd', '-copy'));
    await wall.ready();
    wall.dedup('events', { window: '1h' });
    await expect(wall.ready()).rejects.toThrow('Grant +copy in');
    wall.ranking('ranking', { load: () => [] });
    await expect(wall.ready()).rejects.toThrow('Grant +zadd in');
  });

  it.each([
    ['maxmemory', '1', '0', /Redis is full/],
    ['min-replicas-to-write', '1', '0', /fewer replicas/],
  ])('is degraded while %s stops writes, which does not stop start-up', async (setting, bad, good, reason) => {
    const server = await fleet.redis();
    const { wall, rows } = await fleet.join(server.url);
    await server.admin.config('SET', setting, bad);
    expect(await rows.getOrLoad(1, () => 'loaded')).toBe('loaded');
    // Early versions of Redis 6.2 let scripts write without enough replicas, and the wall then works.
    const canWrite = await server.admin.eval("return redis.call('SET', KEYS[1], 1)", 1, 'key').catch(() => false);
    const expected = canWrite ? ['connected', ''] : ['degraded', expect.stringMatching(reason)];
    await eventually(() => expect([wall.health().cachewall.redis, reported()]).toEqual(expected));
    await wall.ready();
    await server.admin.config('SET', setting, good);
    await connected(wall);
  });

  it('is named if it is a replica', async () => {
    const primary = await fleet.redis();
    const wall = fleet.create((await fleet.redis({ args: ['--replicaof', LOOPBACK, String(primary.port)] })).url);
    await wall.ready();
    await eventually(() => expect(reported()).toMatch(/read-only replica/));
    expect(wall.health().cachewall.redis).toBe('degraded');
  });

  it('is named if it is a Cluster that hides its slots', async () => {
    const cluster = fleet.own(await startCluster());
    const [url] = await Promise.all(cluster.nodes.map((node) => userWith(node, '~*', '&*', '+@all', '-cluster')));
    const rows = fleet.create(url).cache('rows');
    await Promise.all(IDS.map((id) => rows.getOrLoad(id, () => 'loaded')));
    await eventually(() => expect(reported()).toMatch(/NOPERM.*cluster/i));
  });

  it('is reported as dedupOnce is mounted if it may evict, and requests get a problem', async () => {
    const { url } = await fleet.redis({ args: ['--maxmemory', '64mb', '--maxmemory-policy', 'volatile-lru'] });
    const wall = fleet.create(url);
    const handler = jest.fn();
    const app = express().post('/orders', dedupOnce(wall, { scope: 'public' }), handler);
    await eventually(() => expect(reported()).toMatch(/volatile-lru.*noeviction/));
    expect(wall.health().cachewall.redis).toBe('degraded');
    await expect(wall.ready()).rejects.toMatchObject({ code: 'EVICTING_REDIS' });
    const { body } = await request(app)
      .post('/orders')
      .set('idempotency-key', 'k')
      .expect('content-type', /problem\+json/);
    expect(body).toMatchObject({ status: 500, code: 'EVICTING_REDIS' });
    expect(handler).not.toHaveBeenCalled();
  });

  it('is told to be too far for the default timeout, and serves with the one that is advised', async () => {
    const proxy = await fleet.proxy(await fleet.redis());
    proxy.delayMs = 150;
    await fleet.create(proxy.url, { redisTimeout: undefined }).ready();
    const advice =
      /a round trip takes \d{3,} ms, and a call may take only 250 ms. Set `redisTimeout` to at least (\d+)/;
    const [, advised] = await eventually(() => advice.exec(reported()) ?? Promise.reject(new Error(reported())));
    const { rows } = await fleet.join(proxy.url, { redisTimeout: Number(advised) });
    await eventually(async () => expect(await rows.set(1, 'value')).toBe(true));
    const { nodes } = await diagnose(proxy.url, { watch: 0 });
    expect(nodes[0]!.findings.map(({ check }) => check)).toContain('distance');
  });
});
