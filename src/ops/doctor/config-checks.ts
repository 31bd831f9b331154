import type { Facts } from './facts.js';
import { effect, type Observation } from './finding.js';

const LAZY_SETTINGS = ['eviction', 'expire', 'server-del', 'user-del'].map((cause) => `lazyfree-lazy-${cause}`);

/** The least that keeps dedup's hashes and sets compact. No default of Redis's is lower. */
const COMPACT_LIMITS = {
  'hash-max-listpack-entries': 128,
  'hash-max-ziplist-entries': 128,
  'hash-max-listpack-value': 64,
  'hash-max-ziplist-value': 64,
  'set-max-intset-entries': 512,
};

export function checkConfigAccess({ config }: Facts): Observation | undefined {
  if (config) return undefined;
  const harmless = effect('note', 'Cachewall does not need CONFIG.');
  return {
    check: 'config-forbidden',
    summary: 'CONFIG is forbidden, so lazy freeing and the compact-encoding limits were not checked.',
    cache: harmless,
    dedup: harmless,
    fix: `In your provider's settings, look for yes in ${LAZY_SETTINGS.join(', ')}, and for at least 128 in hash-max-listpack-entries.`,
  };
}

export function checkLazyFreeing({ config }: Facts): Observation | undefined {
  const off = LAZY_SETTINGS.filter((setting) => config?.[setting] === 'no');
  if (off.length === 0) return undefined;
  return {
    check: 'lazy-freeing',
    summary:
      'Lazy freeing is off: Redis stalls while it frees a big key that expires, or is evicted, replaced or deleted.',
    cache: effect('note', 'A stall longer than redisTimeout sends reads to the database.'),
    dedup: effect('note', 'A stall longer than redisTimeout makes calls fail with UNAVAILABLE.'),
    fix: `Set these to yes: ${off.join(', ')}.`,
  };
}

export function checkCompactEncoding({ config = {} }: Facts): Observation | undefined {
  // Redis 7 renamed ziplist to listpack, and answers to both.
  const isAlias = (setting: string): boolean =>
    setting.includes('zip') && setting.replace('ziplist', 'listpack') in config;
  const low = Object.entries(COMPACT_LIMITS).filter(
    ([setting, least]) => !isAlias(setting) && Number(config[setting]) < least,
  );
  if (low.length === 0) return undefined;
  return {
    check: 'compact-encoding',
    summary: `Compact encodings end early: ${low.map(([setting]) => `${setting} is ${Number(config[setting])}`).join(', ')}.`,
    dedup: effect('warning', 'Records past these limits become hash tables, which take several times the memory.'),
    fix: `Set ${low.map(([setting, least]) => `${setting} to ${least}`).join(', ')}, or higher.`,
  };
}
