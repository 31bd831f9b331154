// How long Redis is stalled by removing one big key.
import assert from 'node:assert';
import { deleteKeys, findBigKeys } from '../../src/ops/index.js';
import { COLLECTION_TYPES, type CollectionType, fill } from '../../test/support/big-keys.js';
import { type RedisServer, startRedis } from '../../test/support/redis-server.js';
import { figure, type Row } from '../harness/tables.js';

type Way = keyof typeof WAYS;

const ELEMENTS = 1_000_000;
const KEY = 'big';
const confirm = () => true;

const WAYS = {
  bigkeys: ({ url }: RedisServer) => findBigKeys(url),
  delete: ({ url }: RedisServer) => deleteKeys(url, { keys: [KEY], confirm }),
  'delete --incremental': ({ url }: RedisServer) => deleteKeys(url, { keys: [KEY], confirm, incremental: true }),
  'plain DEL': ({ admin }: RedisServer) => admin.del(KEY),
};

/** A row for each type, with the slowest command of each way. */
export async function bigKeyTable(): Promise<Row[]> {
  const rows: Row[] = [];
  for (const type of COLLECTION_TYPES) {
    const row: Row = { Type: type };
    for (const way of Object.keys(WAYS) as Way[]) row[way] = await slowestCommand(type, way);
    rows.push(row);
  }
  return rows;
}

// A server per row, so that one row's background freeing does not slow the next. DEL is left blocking, as in Redis's
// defaults: Valkey's make it an UNLINK.
async function slowestCommand(type: CollectionType, way: Way): Promise<string> {
  const server = await startRedis({ args: ['--lazyfree-lazy-user-del', 'no', '--slowlog-max-len', '100000'] });
  try {
    await fill(server.admin, type, KEY, ELEMENTS);
    await server.admin.slowlog('RESET');
    await server.admin.config('SET', 'slowlog-log-slower-than', 0);
    await WAYS[way](server);
    const log = (await server.admin.slowlog('GET', 100_000)) as [number, number, number, string[]][];
    assert.equal(await server.admin.dbsize(), way === 'bigkeys' ? 1 : 0);
    const [, , microseconds, [command]] = log
      .filter((entry) => entry[3][0] !== 'config')
      .reduce((slowest, entry) => (entry[2] > slowest[2] ? entry : slowest));
    return `${figure(microseconds / 1000)} ms, ${command!.toUpperCase()}`;
  } finally {
    await server.stop();
  }
}
