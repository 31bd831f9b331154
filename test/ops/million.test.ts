import { afterAll, beforeAll, expect, test } from '@jest/globals';
import { deleteKeys, findBigKeys } from '../../src/ops/index.js';
import { COLLECTION_TYPES, fill } from '../support/big-keys.js';
import { type RedisServer, startRedis } from '../support/redis-server.js';
import { eventually } from '../support/wait.js';
import { commandCounts } from './commands.js';

const MILLION = 1_000_000;
const REMOVAL = { hash: 'hdel', set: 'srem', list: 'ltrim', zset: 'zremrangebyrank', stream: 'xtrim' };
const confirm = () => true;

let redis: RedisServer;
beforeAll(async () => void (redis = await startRedis({ args: ['--lazyfree-lazy-user-del', 'no'] })));
afterAll(() => redis.stop());

test.each(COLLECTION_TYPES)(
  'a %s of a million elements is found, and removed both ways',
  async (type) => {
    await fill(redis.admin, type, 'unlinked', MILLION);
    await redis.admin.copy('unlinked', 'drained');
    const { byElements } = await findBigKeys(redis.url);
    expect(byElements).toMatchObject(Array(2).fill({ type, elements: MILLION }));

    await redis.admin.config('RESETSTAT');
    expect(await deleteKeys(redis.url, { keys: ['unlinked'], confirm })).toMatchObject({
      deleted: 1,
      method: 'unlink',
    });
    await eventually(async () => expect(await redis.admin.info('memory')).toMatch(/lazyfreed_objects:[1-9]/));
    expect((await commandCounts(redis.admin)).del).toBeUndefined();

    const steps = [0];
    const onProgress = ({ stage, done }: any) => stage === 'drain' && steps.push(done);
    const options = { keys: ['drained'], confirm, incremental: true, batch: 1000, pause: 0, onProgress };
    expect(await deleteKeys(redis.url, options)).toMatchObject({ deleted: 1, method: 'incremental' });
    expect(steps.at(-1)).toBe(MILLION);
    expect(Math.max(...steps.slice(1).map((done, index) => done - steps[index]!))).toBeLessThanOrEqual(2000);
    expect((await commandCounts(redis.admin))[REMOVAL[type]]).toBeGreaterThanOrEqual(MILLION / 2000);
    expect(await redis.admin.dbsize()).toBe(0);
  },
  120_000,
);
