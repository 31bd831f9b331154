import { describe, expect, jest, test } from '@jest/globals';
import { startProxy } from '../support/proxy.js';
import { eventually, uniquePrefix } from '../support/wait.js';
import { useWalls } from '../support/walls.js';
import { numbers, texts } from './behaviour.js';

const walls = useWalls('redis');
const dataKeys = async (name: string) => (await walls.redis.admin.keys(`*/${name}:1:data:*`)).sort();
const generations = async (name: string) => new Set((await dataKeys(name)).map((key) => key.split(':').at(-2)));
const ranked = (count: number) => numbers(count).map((score) => ({ member: `m${score}`, score }));
const wide = (count: number) => Object.fromEntries(numbers(count).map((at) => [`f${at}`, at]));

/** Each type, large enough to take several keys, with a query that reads all of them. */
const TYPES: [string, string, () => unknown, (collection: any) => Promise<unknown>][] = [
  ['list', 'list', () => numbers(3000), (list) => list.page('k', { limit: 3000 })],
  ['set', 'set', () => texts(3000), (set) => set.union('k')],
  ['set', 'set', () => texts(3), (set) => set.has('k', '1')],
  ['ranking', 'zset', () => ranked(3000), (ranking) => ranking.between('k', -Infinity, Infinity)],
  ['ranking', 'zset', () => ranked(3), (ranking) => ranking.rank('k', 'm1')],
  ['record', 'hash', () => wide(3000), (record) => record.fields('k', ...Object.keys(wide(3000)))],
];

/** The size of every command that Redis runs meanwhile, those in scripts too. */
async function commandsDuring(work: () => Promise<unknown>) {
  const monitor = await walls.redis.admin.monitor();
  const commands: { name: string; args: number }[] = [];
  monitor.on('monitor', (_, args: string[]) => commands.push({ name: args[0].toLowerCase(), args: args.length }));
  try {
    await work();
    await walls.redis.admin.echo('done');
    await eventually(() => expect(commands.some(({ name }) => name === 'echo')).toBe(true));
    return commands;
  } finally {
    monitor.disconnect();
  }
}

describe('a large collection in Redis', () => {
  test('is loaded once for 20 callers on two instances, into small keys that expire', async () => {
    const name = uniquePrefix();
    const load = jest.fn(() => numbers(200_000).map((id) => ({ id, title: `Item ${id}` })));
    const lists = [(await walls.open()).list(name, { load }), (await walls.open()).list(name, { load })];
    const pages = await Promise.all(numbers(20).map((at) => lists[at % 2].page('k', { offset: at * 10_000 })));
    expect(pages.map(({ items, total }) => [items[0].id, items.length, total])).toEqual(
      numbers(20).map((at) => [at * 10_000, 20, 200_000]),
    );
    expect(load).toHaveBeenCalledTimes(1);

    // One command writes a key, and one reads or frees it, so its size bounds theirs.
    const { admin } = walls.redis;
    for (const key of await dataKeys(name)) {
      expect(await admin.llen(key)).toBeLessThanOrEqual(64);
      expect(await admin.memory('USAGE', key, 'SAMPLES', 0)).toBeLessThan(160 * 1024);
    }
    for (const key of await admin.keys(`*${name}*`)) expect(await admin.pttl(key)).not.toBe(-1);
    const commands = await commandsDuring(() => lists[1].page('k', { offset: 150_000 }));
    expect(commands.filter(({ name }) => name === 'lrange')).toHaveLength(1);
  }, 60_000);

  test('is written, combined and evicted by bounded commands', async () => {
    const wall = await walls.open();
    const set = wall.set(uniquePrefix(), { load: (from: number) => texts(10_000, from) });
    const ranking = wall.ranking(uniquePrefix(), { load: () => ranked(10_000) });
    const commands = await commandsDuring(async () => {
      expect(await set.intersect(0, 9000)).toHaveLength(1000);
      expect(await ranking.rank('k', 'm0')).toBe(9999);
      await Promise.all([set.evict(0), ranking.clear()]);
    });
    expect(Math.max(...commands.map(({ args }) => args))).toBeLessThan(1500);
    expect(commands.filter(({ name }) => /^(keys|scan|sinter|sunion|sdiff)/.test(name))).toEqual([]);
  });

  test('is not seen by anyone while it is half written', async () => {
    const name = uniquePrefix();
    const proxy = await startProxy(walls.redis.port);
    const writer = await walls.open({ redis: proxy.url });
    let version = 'old';
    const options = { softTtl: 1, ttl: '1m', load: () => numbers(10_000).map((at) => `${version} ${at}`) };
    const list = writer.list(name, options);
    const reader = (await walls.open()).list(name, options);
    await list.page('k');
    const before = (await dataKeys(name)).length;
    version = 'new';
    const hold = proxy.hold((chunk) => chunk.includes('new 9999'));
    await new Promise((resolve) => setTimeout(resolve, 5));
    await list.page('k');
    await hold.reached;
    expect((await dataKeys(name)).length).toBeGreaterThan(before);
    const versions = async () =>
      new Set((await reader.page('k', { limit: 1e5 })).items.map((item) => item.slice(0, 3)));
    expect(await versions()).toEqual(new Set(['old']));
    hold.release();
    await eventually(async () => expect(await versions()).toEqual(new Set(['new'])));
    await writer.close();
    await proxy.stop();
  });

  test('is read whole by queries that race its replacement', async () => {
    const name = uniquePrefix();
    let version = 0;
    const load = () => ((version += 1), numbers(8000).map(() => version));
    const [a, b] = [(await walls.open()).list(name, { load }), (await walls.open()).list(name, { load })];
    for (let round = 0; round < 10; round++) {
      const reads = [a, b, a, b].map((list) => list.page('k', { limit: 1e5 }));
      await Promise.all([a.evict('k').then(() => a.evict('k')), b.evict('k')]);
      for (const { items } of await Promise.all(reads)) expect([items.length, new Set(items).size]).toEqual([8000, 1]);
    }
  });
});

describe('replaced data', () => {
  test.each(['evict', 'clear'] as const)('does not pile up under repeated %s', async (how) => {
    const name = uniquePrefix();
    const list = (await walls.open()).list(name, { ttl: '1h', load: () => numbers(3000) });
    for (let round = 0; round < 12; round++) {
      await list.page('k');
      await (how === 'evict' ? list.evict('k') : list.clear());
    }
    await list.page('k');
    await eventually(async () => {
      expect((await generations(name)).size).toBeLessThanOrEqual(2);
      const lives = await Promise.all((await dataKeys(name)).map((key) => walls.redis.admin.pttl(key)));
      expect(lives.filter((life) => life > 5000)).toHaveLength(3);
    });
  });

  test("costs no load on an instance that still has the old generation's manifest", async () => {
    const name = uniquePrefix();
    let loads = 0;
    const load = () => [++loads];
    const a = (await walls.open()).list(name, { load, softTtl: 300 });
    const [b, c] = [(await walls.open()).list(name, { load }), (await walls.open()).list(name, { load })];
    await a.page('k');
    const [old] = await dataKeys(name);
    await b.page('k');
    await eventually(async () => expect((await c.page('k')).items).toEqual([2]));
    await walls.redis.admin.del(old);
    expect((await b.page('k')).items).toEqual([2]);
    expect(loads).toBe(2);
  });
});

describe('a key that Redis lost', () => {
  test.each(TYPES)(
    'of a %s, kept as a %s, causes one reload and no wrong answer (%#)',
    async (type, redisType, data, query) => {
      const name = uniquePrefix();
      const load = jest.fn(data);
      const collection = ((await walls.open()) as any)[type](name, { load });
      const expected = await query(collection);
      const [first] = (await dataKeys(name)).filter((key) => key.endsWith(':0'));
      expect(await walls.redis.admin.type(first)).toBe(redisType);
      await walls.redis.admin.del(first);
      for (const answer of await Promise.all(numbers(5).map(() => query(collection)))) expect(answer).toEqual(expected);
      expect(load).toHaveBeenCalledTimes(2);
    },
  );

  test.each<[string, (key: string) => Promise<unknown>]>([
    ['shortened', (key) => walls.redis.admin.rpop(key)],
    ['corrupted', (key) => walls.redis.admin.lset(key, 0, 'junk')],
    ['overwritten', (key) => walls.redis.admin.set(key, 'junk')],
  ])('or that was %s is a miss', async (_, damage) => {
    const name = uniquePrefix();
    const list = (await walls.open()).list(name, { load: () => numbers(20) });
    await list.page('k');
    await damage((await dataKeys(name))[0]);
    expect((await list.page('k')).items).toEqual(numbers(20));
    expect(list.stats().loads).toBe(2);
  });

  test('is like an item of a class that the instance has not met', async () => {
    class Row {
      id = 1;
    }
    const name = uniquePrefix();
    for (const wall of [await walls.open(), await walls.open()]) {
      expect((await wall.list(name, { load: () => [new Row()] }).page('k')).items[0]).toBeInstanceOf(Row);
    }
  });
});

describe('a sliding record', () => {
  test.each([2, 3000])('of %i fields is renewed whole by a read on another instance', async (size) => {
    const name = uniquePrefix();
    const load = jest.fn(() => wide(size));
    const options = { load, sliding: true, ttl: '30m' };
    const [a, b] = [(await walls.open()).record(name, options), (await walls.open()).record(name, options)];
    const { admin } = walls.redis;
    await a.fields('k', 'f1');
    const keys = await dataKeys(name);
    for (const key of keys) await admin.pexpire(key, 60_000);
    expect(await b.fields('k', 'f1')).toEqual({ f1: 1 });
    for (const key of keys) expect(Math.round((await admin.pttl(key)) / 60_000)).toBe(30);
    expect(load).toHaveBeenCalledTimes(1);

    await admin.del(keys);
    await a.fields('k', 'f1');
    await b.fields('k', 'f1');
    expect(load).toHaveBeenCalledTimes(2);
  });
});

test('an eviction on one instance reaches the other', async () => {
  const name = uniquePrefix();
  let members = ['old'];
  const [a, b] = [
    (await walls.open()).set(name, { load: () => members }),
    (await walls.open()).set(name, { load: () => members }),
  ];
  await Promise.all([a.size('k'), b.size('k')]);
  members = ['new'];
  await a.evict('k');
  expect(await b.union('k')).toEqual(['new']);
});
