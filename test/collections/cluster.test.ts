import { afterAll, afterEach, beforeAll, expect, test } from '@jest/globals';
import { Cachewall, type CachewallError, type CachewallOptions } from '../../src/index.js';
import { type RedisCluster, startCluster } from '../support/topologies-cluster.js';
import { uniquePrefix } from '../support/wait.js';
import { behavesAsCollections, texts } from './behaviour.js';

const prefix = uniquePrefix();
const errors: CachewallError[] = [];
const opened: Cachewall[] = [];
let cluster: RedisCluster;

async function open(options?: CachewallOptions) {
  const wall = new Cachewall({ redis: cluster.client(), prefix, redisTimeout: '10s', ...options });
  opened.push(wall.on('error', (error) => errors.push(error)));
  await wall.ready();
  return wall;
}

beforeAll(async () => void (cluster = await startCluster()), 60_000);
afterEach(async () => {
  await Promise.all(opened.splice(0).map((wall) => wall.close()));
  errors.length = 0;
});
afterAll(() => cluster?.stop());

behavesAsCollections({ errors, open });

test('set algebra works on sets that are spread over all masters', async () => {
  const set = (await open()).set('spread', { load: (from: number) => texts(20_000, from) });
  expect(await set.intersect(0, 19_000)).toEqual(texts(1000, 19_000));
  for (const master of cluster.masters()) expect(await master.admin.keys('*set/spread:1:data:*')).not.toEqual([]);
  expect(errors).toEqual([]);
});
