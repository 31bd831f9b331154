import { afterAll, afterEach, beforeAll } from '@jest/globals';
import type { Redis } from 'ioredis';
import { type RedisServer, startRedis } from '../support/redis-server.js';
import { type RedisCluster, startCluster } from '../support/topologies.js';
import { createInstance, type InstanceOptions } from './instance.js';

/** Gives functions that make instances and adopt servers or workers, all of which end with the test. */
export function useFleet() {
  const endings: (() => unknown)[] = [];
  afterEach(async () => {
    for (const end of endings.splice(0).reverse()) await end();
  });
  return {
    start(options: InstanceOptions) {
      const instance = createInstance(options);
      endings.push(instance.close);
      return instance;
    },
    async own<T extends { stop(): unknown }>(starting: Promise<T>) {
      const started = await starting;
      endings.push(() => started.stop());
      return started;
    },
  };
}

/** Starts a server and a cluster for the whole file. Each of `targets` gives an instance's `redis` option. */
export function useServers() {
  const running = {} as { server: RedisServer; cluster: RedisCluster };
  beforeAll(async () => {
    [running.server, running.cluster] = await Promise.all([startRedis(), startCluster()]);
  }, 60_000);
  afterAll(() => Promise.all([running.server.stop(), running.cluster.stop()]));
  const targets = {
    Redis: () => running.server.url,
    Cluster: () => running.cluster.client({ lazyConnect: true }),
    embedded: () => undefined,
  };
  return { running, targets };
}

export const code = (expected: string) => ({ code: expected });

export async function redisTime(admin: Redis) {
  const [seconds, micros] = await admin.time();
  return Number(seconds) * 1000 + Number(micros) / 1000;
}
