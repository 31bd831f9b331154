import { afterEach, beforeEach, expect, jest, test } from '@jest/globals';
import { type RedisProxy, startProxy } from '../support/proxy.js';
import { eventually, uniquePrefix } from '../support/wait.js';
import { useWalls } from '../support/walls.js';
import { numbers, texts } from './behaviour.js';

const walls = useWalls('redis');
const dataKeys = (name: string) => walls.redis.admin.keys(`*/${name}:1:data:*`);
let proxy: RedisProxy;

beforeEach(async () => void (proxy = await startProxy(walls.redis.port)));
afterEach(() => proxy.stop());

test.each([
  ['without', undefined],
  ['with', { source: () => ['k'], capacity: 100 }],
])('a list %s a filter is answered from memory while Redis is gone, and goes back to Redis', async (_, filter) => {
  const name = uniquePrefix();
  const wall = await walls.open({ redis: proxy.url, outageTtl: '1m' });
  let first = 0;
  const load = jest.fn(() => numbers(5000, first));
  const list = wall.list(name, { load, filter });
  await wall.ready();
  await list.page('k');

  proxy.blackhole();
  proxy.disconnect();
  const pages = await Promise.all(numbers(20).map((offset) => list.page('k', { offset, limit: 1 })));
  expect(pages.flatMap(({ items }) => items)).toEqual(numbers(20));
  for (const offset of numbers(50)) expect((await list.page('k', { offset })).items[0]).toBe(offset);
  // One to stand in for the data, and perhaps one more when the lease on the manifest has run out.
  expect(load.mock.calls.length).toBeLessThanOrEqual(3);

  first = 7;
  expect(await list.evict('k')).toBe(false);
  expect((await list.page('k')).items[0]).toBe(7);

  const before = await dataKeys(name);
  proxy.restore();
  await eventually(async () => {
    expect((await list.page('k')).items[0]).toBe(7);
    expect((await dataKeys(name)).filter((key) => !before.includes(key))).not.toEqual([]);
  });
});

test('what was loaded without Redis is served only for outageTtl', async () => {
  const wall = await walls.open({ redis: proxy.url, redisTimeout: 300, outageTtl: 50 });
  let member = 'a';
  const set = wall.set(uniquePrefix(), { ttl: '1h', load: () => [member] });
  await set.size('k');
  proxy.blackhole();
  for (member of ['a', 'b', 'c']) await eventually(async () => expect(await set.union('k')).toEqual([member]));
});

test('a connection lost in the middle of a write leaves nothing that is read as the collection', async () => {
  const name = uniquePrefix();
  const load = () => [...texts(9999), 'the last'];
  const list = (await walls.open({ redis: proxy.url })).list(name, { load });
  const hold = proxy.hold((chunk) => chunk.includes('the last'));
  const page = list.page('k', { offset: 9999 });
  await hold.reached;
  proxy.disconnect();
  expect(await page).toEqual({ items: ['the last'], total: 10_000 });
  for (const key of await dataKeys(name)) expect(await walls.redis.admin.pttl(key)).toBeGreaterThan(0);
  expect((await (await walls.open()).list(name, { load }).page('k', { limit: 1e5 })).items).toEqual(load());
  hold.release();
});

test.each(['noeviction', 'allkeys-lru'])(
  'a collection larger than Redis has room for is answered under %s',
  async (policy) => {
    const { admin } = walls.redis;
    const name = uniquePrefix();
    const load = jest.fn(() => numbers(8000).map((at) => `${at} `.padEnd(1000)));
    const options = { outageTtl: '1m' };
    const lists = [(await walls.open(options)).list(name, { load }), (await walls.open(options)).list(name, { load })];
    const used = Number(/used_memory:(\d+)/.exec(await admin.info('memory'))![1]);
    await admin.config('SET', 'maxmemory-policy', policy);
    await admin.config('SET', 'maxmemory', used + 3_000_000);
    try {
      for (const at of numbers(40))
        expect(parseInt((await lists[at % 2].page('k', { offset: at * 200 })).items[0])).toBe(at * 200);
      expect(load.mock.calls.length).toBeLessThan(10);
      expect(walls.errors.map(({ message }) => message).join()).toContain('Redis did not take it');
      await eventually(async () => expect(await dataKeys(name)).toEqual([]));
    } finally {
      await admin.config('SET', 'maxmemory', 0);
    }
  },
);
