import { afterAll, beforeAll, beforeEach, expect, jest, test } from '@jest/globals';
import { deleteKeys, type DeleteOptions, diagnose } from '../../src/ops/index.js';
import { COLLECTION_TYPES, fill } from '../support/big-keys.js';
import { startProxy } from '../support/proxy.js';
import { type RedisServer, startRedis } from '../support/redis-server.js';
import { commandCounts, writeStrings } from './commands.js';

const confirm = () => true;
const inBatches = { confirm, incremental: true, batch: 100, pause: 0 };

let redis: RedisServer;
beforeAll(async () => void (redis = await startRedis()));
beforeEach(() => Promise.all([redis.admin.flushall(), redis.admin.config('RESETSTAT')]));
afterAll(() => redis.stop());

async function interrupt(selection: Partial<DeleteOptions>) {
  const stop = new AbortController();
  const onProgress = ({ stage }: any) => stage === 'drain' && stop.abort(new Error('interrupted'));
  const run = deleteKeys(redis.url, { ...selection, ...inBatches, signal: stop.signal, onProgress });
  await expect(run).rejects.toThrow('interrupted');
}

async function userWith(...rules: string[]) {
  await redis.admin.acl('SETUSER', 'limited', 'reset', 'on', '>pw', '+@all', ...rules);
  return `redis://limited:pw@127.0.0.1:${redis.port}`;
}

test('names are literal, and may be binary, empty or repeated', async () => {
  const binary = Buffer.from([0xff, 0xfe]);
  await redis.admin.mset('a*', 1, 'ab', 1, '', 1, binary, 1);
  const result = await deleteKeys(redis.url, { keys: ['a*', 'a*', '', binary, 'missing'], confirm });
  expect(result).toMatchObject({ deleted: 3, plan: { total: { keys: 3 } } });
  expect(await redis.admin.keys('*')).toEqual(['ab']);
});

test.each([false, true])('a pattern removes its keys and no others (incremental: %s)', async (incremental) => {
  await writeStrings(redis.admin, 'old:', 1500);
  await fill(redis.admin, 'zset', 'old:big', 2000);
  await writeStrings(redis.admin, 'new:', 700);
  const result = await deleteKeys(redis.url, { match: 'old:*', confirm, incremental });
  expect(result).toMatchObject({ deleted: 1501, plan: { total: { keys: 1501 } } });
  expect(result.plan.largest[0]!.key).toBe('old:big');
  expect(await redis.admin.dbsize()).toBe(700);
});

test.each([false, undefined, 'no'])('nothing goes when confirm gives %s', async (answer) => {
  await redis.admin.set('k', 1);
  const ask = jest.fn((_plan) => answer as boolean);
  expect(await deleteKeys(redis.url, { match: '*', confirm: ask })).toMatchObject({ deleted: 0, method: null });
  expect(ask.mock.calls).toMatchObject([[{ largest: [{ key: 'k' }] }]]);
  expect(await redis.admin.dbsize()).toBe(1);
});

test('an unclear request is refused, and nothing goes', async () => {
  await redis.admin.set('k', 1);
  const unclear = [{ confirm }, { keys: ['k'] }, { keys: ['k'], match: '*', confirm }, { match: '', confirm }];
  for (const options of unclear) {
    await expect(deleteKeys(redis.url, options as any)).rejects.toMatchObject({ code: 'INVALID_OPTION' });
  }
  const prefixed = { host: '127.0.0.1', port: redis.port, keyPrefix: 'app:' };
  await expect(deleteKeys(prefixed, { keys: ['k'], confirm })).rejects.toThrow('keyPrefix');
  expect(await redis.admin.dbsize()).toBe(1);
});

test('only the named database is touched, and one that does not exist is not taken for 0', async () => {
  await redis.admin.set('k', 1);
  await redis.admin.copy('k', 'k', 'DB', 3);
  expect((await deleteKeys(`${redis.url}/3`, { keys: ['k'], confirm })).deleted).toBe(1);
  await expect(deleteKeys(`${redis.url}/99`, { keys: ['k'], confirm })).rejects.toThrow('DB index');
  expect(await redis.admin.dbsize()).toBe(1);
});

test('it drains when UNLINK is denied to the user or renamed away', async () => {
  const renamed = await startRedis({ args: ['--rename-command', 'UNLINK', ''] });
  try {
    for (const [{ admin }, url] of [
      [redis, await userWith('~*', '-unlink')],
      [renamed, renamed.url],
    ] as const) {
      await fill(admin, 'hash', 'big', 3000);
      expect(await deleteKeys(url, { keys: ['big'], confirm })).toMatchObject({ deleted: 1, method: 'incremental' });
      expect((await commandCounts(admin)).hdel).toBeGreaterThan(2);
      expect(await admin.dbsize()).toBe(0);
    }
  } finally {
    await renamed.stop();
  }
});

test('a user confined to a prefix can unlink, and a drain that may not hide the key leaves it whole', async () => {
  const url = await userWith('~app:*');
  await fill(redis.admin, 'list', 'app:big', 3000);
  await expect(deleteKeys(url, { keys: ['app:big'], ...inBatches })).rejects.toThrow('NOPERM');
  expect(await redis.admin.llen('app:big')).toBe(3000);
  expect((await deleteKeys(url, { keys: ['app:big'], confirm })).deleted).toBe(1);
});

test.each(COLLECTION_TYPES)(
  'a %s is gone for readers before its first element goes, and a new one survives',
  async (type) => {
    await fill(redis.admin, type, 'big', 2000);
    await redis.admin.expire('big', 1000);
    const proxy = await startProxy(redis.port);
    try {
      const firstRemoval = proxy.hold((chunk) => /\n(hdel|srem|ltrim|zremrangebyrank|xtrim)\r/.test(chunk));
      const run = deleteKeys(proxy.url, { keys: ['big'], ...inBatches });
      await firstRemoval.reached;
      expect(await redis.admin.exists('big')).toBe(0);
      expect(await redis.admin.ttl((await redis.admin.randomkey())!)).toBe(-1);
      await redis.admin.set('big', 'new');
      firstRemoval.release();
      await run;
      expect(await redis.admin.keys('*')).toEqual(['big']);
    } finally {
      await proxy.stop();
    }
  },
);

test.each([{ keys: ['app:big'] }, { match: 'app:*' }, { match: '*big' }, { resume: true }])(
  'an interrupted drain is finished by %j',
  async (selection) => {
    await fill(redis.admin, 'set', 'app:big', 2000);
    await redis.admin.set('other', 1);
    await interrupt({ keys: ['app:big'] });
    expect(await redis.admin.dbsize()).toBe(2);
    const { nodes } = await diagnose(redis.url, { watch: 0 });
    expect(nodes[0]!.findings.map(({ check }) => check)).toContain('interrupted-delete');

    expect(await deleteKeys(redis.url, { ...selection, ...inBatches })).toMatchObject({
      deleted: 1,
      plan: { total: { keys: 1 } },
    });
    expect(await redis.admin.keys('*')).toEqual(['other']);
  },
);

test('a key written again after an interruption is spared by resume, and goes when named', async () => {
  await fill(redis.admin, 'set', 'big', 2000);
  await interrupt({ match: 'big' });
  await fill(redis.admin, 'hash', 'big', 2000);
  await deleteKeys(redis.url, { resume: true, ...inBatches });
  expect(await redis.admin.hlen('big')).toBe(2000);

  await interrupt({ match: 'big' });
  await fill(redis.admin, 'list', 'big', 2000);
  expect((await deleteKeys(redis.url, { keys: ['big'], ...inBatches })).deleted).toBe(2);
  expect(await redis.admin.dbsize()).toBe(0);
});

test("a stream's pending entries are released in batches, even when it has no entries left", async () => {
  await fill(redis.admin, 'stream', 'jobs', 1000);
  await redis.admin.xgroup('CREATE', 'jobs', 'workers', '0');
  await redis.admin.xreadgroup('GROUP', 'workers', 'one', 'STREAMS', 'jobs', '>');
  await redis.admin.xtrim('jobs', 'MAXLEN', 0);
  await deleteKeys(redis.url, { keys: ['jobs'], ...inBatches });
  expect((await commandCounts(redis.admin)).xack).toBe(10);
  expect(await redis.admin.dbsize()).toBe(0);
});

test('large elements make the steps smaller', async () => {
  for (let index = 0; index < 40; index++) await redis.admin.rpush('heavy', Buffer.alloc(300_000));
  await deleteKeys(redis.url, { keys: ['heavy'], ...inBatches });
  expect((await commandCounts(redis.admin)).ltrim).toBeGreaterThanOrEqual(10);
});
