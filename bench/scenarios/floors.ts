// For each target that is missed, the least that its work takes, against the same peer.
import { crc32 } from 'node:zlib';
import { Cluster, Redis } from 'ioredis';
import { Batcher } from '../../dist/cjs/common/batcher.js';
import { RedisConnection } from '../../dist/cjs/redis/connection.js';
import { EntryCommands, type Fenced, type Write } from '../../dist/cjs/redis/entry-commands.js';
import { Cachewall } from '../../dist/esm/index.js';
import type { Contender, Scenario } from '../harness/scenario.js';
import { HOUR, keysUpTo } from '../subjects/index.js';
import type { NestRoute } from '../subjects/nest.js';
import { otherShapes, product, type Shape, shapes, type Value } from '../values.js';
import { targetFrameworks } from './frameworks.js';
import { targetReads } from './reads.js';

const KEYS = keysUpTo(256);

function floorOf(path: string, what: string, floor: Contender): Scenario {
  const scenario = [...targetReads, ...targetFrameworks].find(({ name }) => name === path)!;
  const peers = Object.entries(scenario.contenders).slice(1);
  const targets = [{ against: scenario.targets?.[0]?.against }];
  return { ...scenario, name: `${path}: ${what}`, targets, contenders: { floor, ...Object.fromEntries(peers) } };
}

const fetchingFromCluster: Contender = async ({ seeds, prefix }) => {
  const redis = new Cluster(seeds, { enableAutoPipelining: true, keyPrefix: prefix });
  for (const key of KEYS) await redis.set(key, JSON.stringify(product(Number(key))));
  return { call: (turn) => redis.getBuffer(KEYS[turn % KEYS.length]!), isRight: ({ length }: Buffer) => length > 100 };
};

/** Reads in batches as Cachewall does, then takes each value's checksum and decodes it. */
const decoding =
  (shape: Shape, keysPerCall: number): Contender =>
  async ({ url }) => {
    const [redis, codec] = [new Redis(url), new Cachewall().codec<Value>({ classes: [] })];
    for (const key of KEYS) await redis.set(key, codec.encode(codec.capture(shape(Number(key)))));
    const reads = new Batcher<string, Value>({
      // Emptied, or the list would keep its buffers until a full collection.
      send: async (keys) =>
        (await redis.mgetBuffer(keys)).splice(0).map((bytes) => (crc32(bytes!), codec.decode(bytes!))),
      maxWeight: 32,
    });
    const from = (turn: number): number => turn % (KEYS.length - keysPerCall);
    return {
      call: (turn) => reads.addAll(KEYS.slice(from(turn), from(turn) + keysPerCall)),
      isRight: ([first]: Value[], turn) => first!.id === from(turn),
    };
  };

/** The script that reads, locks and fences, then the one that stores and unlocks. Values are JSON, and go unchecked. */
const lockingAndStoring: Contender = async ({ url, prefix }) => {
  const connection = new RedisConnection(url, { prefix, timeout: 5000 });
  await connection.ready();
  const [commands, template, version] = [new EntryCommands(connection), product(1), ''];
  const fences = new Batcher<string, unknown>({
    send: (keys) =>
      commands.readOrFence(
        keys.map((key) => ({ key, version, waits: false, lockValue: 'own' })),
        HOUR,
        0,
      ),
    maxWeight: 1024,
  });
  const writes = new Batcher<Write, unknown>({
    send: (batch) => commands.commit(batch, () => {}),
    maxWeight: 16,
  });
  return {
    async call(id) {
      const key = `${prefix}:cache:{products:${id}}`;
      const { fence } = (await fences.add(key)) as Fenced;
      const bytes = Buffer.from(JSON.stringify({ ...template, id }));
      writes.enqueue({ key, version, fence: fence!, bytes, life: HOUR, unlocks: 'own' });
      return fence;
    },
    isRight: Boolean,
  };
};

const nest =
  (size: keyof typeof shapes, route: Omit<NestRoute, 'value'> = {}): Contender =>
  async (place) =>
    (await import('../subjects/nest.js')).nestServer('floor', place, { value: shapes[size](1), ...route });

export const floors: Scenario[] = [
  floorOf(
    'Redis hit, text, 30 KB, 64 callers',
    'MGET, checksum and decoding',
    decoding(otherShapes['text, 30 KB']!, 1),
  ),
  floorOf('100 keys from Redis', 'MGET, checksum and decoding', decoding(product, 100)),
  floorOf('Cluster: Redis hit, 64 callers', "ioredis's GET, not decoded", fetchingFromCluster),
  floorOf('Miss and fill, 64 callers', 'the two scripts, with JSON', lockingAndStoring),
  floorOf('Nest HTTP hit, 1 KB', 'an interceptor sends ready bytes', nest('1 KB')),
  floorOf('Nest HTTP hit, 50 KB, with compression()', 'the same', nest('50 KB', { encoding: 'gzip' })),
  floorOf(
    'Nest HTTP hit, 1 KB, with a serializer and an envelope',
    'all share one object',
    nest('1 KB', { intercepted: true }),
  ),
  floorOf('Express HTTP hit, 50 KB, with compression() first', 'a handler sends ready bytes', async (place) =>
    (await import('../subjects/express.js')).expressServer('floor', place, shapes['50 KB'](1), 'gzip'),
  ),
];
