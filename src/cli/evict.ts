import { Command } from 'commander';
import type { Cachewall } from '../cachewall.js';
import { CachewallError } from '../common/errors.js';
import type { Key } from '../common/keys.js';
import { usageError } from './connection.js';
import { formatCount } from './format.js';
import { listEntries } from './inspect.js';
import { keysOf, type ServiceFlags, usingWall, withServiceOptions } from './service.js';
import { printResult } from './terminal.js';

interface EvictFlags extends ServiceFlags {
  tag?: string[];
  all?: boolean;
}

interface Outcome {
  confirmed: boolean;
  /** How many of the keys had an entry in Redis. */
  found?: number;
}

export function evictCommand(): Command {
  const command = new Command('evict')
    .description('evict keys, tags or a whole cache, from Redis and from every running instance')
    .option('--tag <tag>', 'entries with this tag; may be repeated', (tag, tags: string[] = []) => [...tags, tag])
    .option('--all', 'every entry of the cache');
  return withServiceOptions(command).action(async (cache: string | undefined, given: string[], flags: EvictFlags) => {
    const keys = keysOf(given, flags);
    const evict = evictionFor(cache, keys, flags);
    const outcome = await usingWall(command, evict);
    if (!outcome.confirmed)
      throw new CachewallError('EVICTION_DEFERRED', 'The eviction was not confirmed: run it again');
    const missing = keys.length - (outcome.found ?? 0);
    printResult(command, outcome, [
      'Evicted. No connected instance serves the old entries any more.',
      missing > 0 &&
        `Redis had no entry for ${formatCount(missing, 'key')}. If you expected one, check the cache's name, --tenant and --cache-version.`,
    ]);
  });
}

// A whole cache needs --all, so that an empty shell variable in place of a key cannot clear it.
function evictionFor(cache: string | undefined, keys: Key[], flags: EvictFlags): (wall: Cachewall) => Promise<Outcome> {
  const { tag: tags, all } = flags;
  if ([keys.length > 0, tags, all].filter(Boolean).length !== 1 || (cache === undefined) !== Boolean(tags)) {
    throw usageError('Use one of: evict CACHE KEY…, evict CACHE --all, evict --tag TAG');
  }
  if (tags) return async (wall) => ({ confirmed: await wall.evictTags(...tags) });
  if (all) return async (wall) => ({ confirmed: await wall.cache(cache!).clear() });
  return async (wall) => {
    const queries = keys.map((key) => ({ cache: cache!, key, version: flags.cacheVersion }));
    const { entries } = await listEntries(wall, queries, keys.length);
    const confirmations = await Promise.all(keys.map((key) => wall.cache(cache!).evict(key)));
    return { confirmed: confirmations.every(Boolean), found: entries.length };
  };
}
