// How long Redis is stalled by removing one big key. Run: npx tsx bench/suites/big-keys.ts [elements]
import assert from 'node:assert';
import { fileURLToPath } from 'node:url';
import { deleteKeys, findBigKeys } from '../../src/ops/index.js';
import { COLLECTION_TYPES, type CollectionType, fill } from '../../test/support/big-keys.js';
import { type RedisServer, startRedis } from '../../test/support/redis-server.js';

export interface BigKeyRow {
  type: CollectionType;
  way: keyof typeof WAYS;
  /** The slowest command in the SLOWLOG, and its time. */
  command: string;
  slowestMs: number;
  totalMs: number;
}

const KEY = 'big';
const confirm = () => true;

const WAYS = {
  bigkeys: ({ url }: RedisServer) => findBigKeys(url),
  delete: ({ url }: RedisServer) => deleteKeys(url, { keys: [KEY], confirm }),
  'delete --incremental': ({ url }: RedisServer) => deleteKeys(url, { keys: [KEY], confirm, incremental: true }),
  'plain DEL': ({ admin }: RedisServer) => admin.del(KEY),
};

export async function benchBigKeys(elements = 1_000_000): Promise<BigKeyRow[]> {
  const rows: BigKeyRow[] = [];
  for (const type of COLLECTION_TYPES) {
    for (const way of Object.keys(WAYS) as BigKeyRow['way'][]) rows.push(await measure(type, way, elements));
  }
  return rows;
}

// A server per row, so that one row's background freeing does not slow the next. DEL is left blocking, as in Redis's
// defaults: Valkey's make it an UNLINK.
async function measure(type: CollectionType, way: BigKeyRow['way'], elements: number): Promise<BigKeyRow> {
  const server = await startRedis({ args: ['--lazyfree-lazy-user-del', 'no', '--slowlog-max-len', '100000'] });
  try {
    await fill(server.admin, type, KEY, elements);
    await server.admin.slowlog('RESET');
    await server.admin.config('SET', 'slowlog-log-slower-than', 0);
    const start = performance.now();
    await WAYS[way](server);
    const totalMs = Math.round(performance.now() - start);
    const log = (await server.admin.slowlog('GET', 100_000)) as [number, number, number, string[]][];
    assert.equal(await server.admin.dbsize(), way === 'bigkeys' ? 1 : 0);
    const [, , microseconds, [command]] = log
      .filter((entry) => entry[3][0] !== 'config')
      .reduce((slowest, entry) => (entry[2] > slowest[2] ? entry : slowest));
    return { type, way, command: command!.toUpperCase(), slowestMs: microseconds / 1000, totalMs };
  } finally {
    await server.stop();
  }
}

if (process.argv[1] === fileURLToPath(import.meta.url)) {
  console.table(await benchBigKeys(process.argv[2] ? Number(process.argv[2]) : undefined));
}
