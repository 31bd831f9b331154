import { afterAll, beforeAll, describe, expect, it } from '@jest/globals';
import * as six from 'ioredis';
import * as five from 'ioredis5';
import { expectCoherent, useFleet } from '../support/fleet.js';
import { type RedisServer, startRedis } from '../support/redis-server.js';
import { type RedisCluster, startCluster } from '../support/topologies.js';
import { uniquePrefix } from '../support/wait.js';

describe.each([
  ['5', five as any, {}],
  ['6', six as any, { replyMapping: 'resp3' }],
])("a user's own ioredis %s", (_, { Redis, Cluster }, replies) => {
  const fleet = useFleet();
  let redis: RedisServer;
  let cluster: RedisCluster;

  beforeAll(async () => void ([redis, cluster] = await Promise.all([startRedis(), startCluster()])));
  afterAll(() => Promise.all([redis.stop(), cluster.stop()]));

  const eager = { enableAutoPipelining: true };
  const odd = { stringNumbers: true, ...replies };
  it.each<[string, (keyPrefix: string) => any]>([
    ['client', (keyPrefix) => new Redis(redis.url, { keyPrefix, ...eager, ...odd })],
    ['lazy client', (keyPrefix) => new Redis(redis.url, { keyPrefix, lazyConnect: true })],
    [
      'Cluster',
      (keyPrefix) => new Cluster(cluster.seeds, { keyPrefix, ...eager, scaleReads: 'all', redisOptions: replies }),
    ],
    // Under stringNumbers ioredis 5 misreads slot ranges, which its own auto-pipelining cannot survive.
    [
      'lazy Cluster',
      (keyPrefix) => new Cluster(cluster.seeds, { lazyConnect: true, redisOptions: { keyPrefix, ...odd } }),
    ],
  ])('%s works under its keyPrefix, and is never reconfigured, used or closed', async (name, make) => {
    const keyPrefix = `${uniquePrefix()}:`;
    const client = make(keyPrefix);
    fleet.own({ stop: () => client.disconnect() });
    if (!name.startsWith('lazy')) await client.ping();
    const describeClient = () => [
      client.status,
      JSON.stringify(client.options),
      Object.keys(client),
      client.eventNames(),
    ];
    const before = describeClient();
    const servers = client.isCluster ? cluster.masters() : [redis];
    await Promise.all(servers.map(({ admin }) => admin.flushall()));

    const [a, b] = await Promise.all([fleet.join(client), fleet.join(client)]);
    const filtered = a.wall.cache('filtered', { filter: { source: () => [1], capacity: 10 } });
    await a.wall.ready();
    await expectCoherent(a, b);
    const bytes = Buffer.from([0, 0xff, 0xc3, 0x28]);
    await filtered.set(2, bytes);
    expect([await b.wall.cache('filtered').get(2), await filtered.mightExist(3)]).toEqual([bytes, false]);
    await Promise.all([a.wall.close(), b.wall.close()]);

    const keys = (await Promise.all(servers.map(({ admin }) => admin.keys('*')))).flat();
    expect(new Set(keys.map((key) => key.slice(0, keyPrefix.length + 4)))).toEqual(new Set([`${keyPrefix}app:`]));
    expect(fleet.errors).toEqual([]);
    expect(describeClient()).toEqual(before);
    expect(await client.ping()).toBe('PONG');
  });
});
