import { countIn, type Facts } from './facts.js';
import { effect, type Observation } from './finding.js';

const NEARLY_FULL = 0.9;
// Past this, the next writes are already being refused.
const FULL = 0.99;
const FEW_EXPIRING = 0.1;

/** Under `volatile-*`, keys without an expiry are never evicted. */
export function checkEvictable(facts: Facts): Observation | undefined {
  const { keys, expiring } = keyCounts(facts);
  if (!isVolatile(facts) || expiring >= keys * FEW_EXPIRING) return undefined;
  return {
    check: 'nothing-to-evict',
    summary: `${expiring} of ${keys} keys have an expiry. With none of those left, this policy acts as noeviction.`,
    cache: effect('warning', 'Keys that never expire push the entries out, and then writes are refused.'),
    dedup: effect('warning', 'Records are among the few keys that can go, so they go first.'),
    fix: 'Give the other keys an expiry or a server of their own. If they too may be dropped, use allkeys-lfu.',
  };
}

/** A full server is normal for one that evicts, and an outage for one that cannot. */
export function checkHeadroom(facts: Facts): Observation | undefined {
  const { info } = facts;
  const share = (Number(info.used_memory) - Number(info.mem_not_counted_for_evict ?? 0)) / Number(info.maxmemory);
  const cannotEvict = info.maxmemory_policy === 'noeviction' || (isVolatile(facts) && keyCounts(facts).expiring === 0);
  if (!cannotEvict || !Number.isFinite(share) || share < NEARLY_FULL) return undefined;
  const severity = share >= FULL ? 'problem' : 'warning';
  return {
    check: 'memory-full',
    summary: `${Math.round(share * 100)}% of maxmemory is in use, and Redis can evict nothing.`,
    cache: effect(severity, 'At the limit nothing new is cached, so those reads reach the database.'),
    dedup: effect(severity, 'At the limit new claims and runs are refused with UNAVAILABLE.'),
    fix: 'Raise maxmemory, or find what fills it with `cachewall bigkeys` and remove that with `cachewall delete`.',
  };
}

export function checkEvictions({ info, evictedMeanwhile }: Facts): Observation | undefined {
  if (!(Number(info.evicted_keys) > 0)) return undefined;
  const underWay = evictedMeanwhile > 0;
  return {
    check: 'evictions',
    summary: underWay
      ? `Redis is evicting now: ${evictedMeanwhile} keys went during this check.`
      : `Redis has evicted ${Number(info.evicted_keys)} keys since its counters were reset, but none during this check.`,
    cache: effect(underWay ? 'warning' : 'note', 'An entry that goes before its ttl costs an extra load.'),
    dedup: effect(underWay ? 'problem' : 'warning', 'Any record among them lets a duplicate through.'),
    fix: 'Raise maxmemory, shorten ttls, or look for what fills the server with `cachewall bigkeys`.',
  };
}

function isVolatile({ info }: Facts): boolean {
  return info.maxmemory !== '0' && Boolean(info.maxmemory_policy?.startsWith('volatile-'));
}

function keyCounts({ info }: Facts): { keys: number; expiring: number } {
  const databases = Object.entries(info).filter(([field]) => /^db\d+$/.test(field));
  const sum = (field: 'keys' | 'expires'): number => databases.reduce((all, [, line]) => all + countIn(line, field), 0);
  return { keys: sum('keys'), expiring: sum('expires') };
}
