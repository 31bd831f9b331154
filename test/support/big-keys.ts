import type { Cluster, Redis } from 'ioredis';

const ADD = {
  hash: "redis.call('hset', KEYS[1], 'field' .. i, i)",
  set: "redis.call('sadd', KEYS[1], 'member' .. i)",
  list: "redis.call('rpush', KEYS[1], 'item' .. i)",
  zset: "redis.call('zadd', KEYS[1], i, 'member' .. i)",
  stream: "redis.call('xadd', KEYS[1], '*', 'field', i)",
};
const ELEMENTS_PER_SCRIPT = 50_000;

export type CollectionType = keyof typeof ADD;
export const COLLECTION_TYPES = Object.keys(ADD) as CollectionType[];

/** Builds a collection inside the server, which is far quicker than sending its elements. */
export async function fill(client: Redis | Cluster, type: CollectionType, key: string | Buffer, elements: number) {
  const lua = `for i = tonumber(ARGV[1]), tonumber(ARGV[2]) do ${ADD[type]} end`;
  for (let first = 1; first <= elements; first += ELEMENTS_PER_SCRIPT) {
    await client.eval(lua, 1, key, first, Math.min(first + ELEMENTS_PER_SCRIPT - 1, elements));
  }
}
