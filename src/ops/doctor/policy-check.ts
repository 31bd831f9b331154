import { escapeKey } from '../escape.js';
import type { Facts } from './facts.js';
import { type Effect, effect, type Observation } from './finding.js';

const ONLY_EXPIRING = 'Only keys with an expiry can go, which includes all that Cachewall writes.';
const RANDOM = 'Hot entries are dropped as readily as cold ones, so more reads reach the database.';

/** What each policy does at the limit, and what that means for a cache. */
const POLICIES: Partial<Record<string, [string, Effect]>> = {
  noeviction: [
    'refuses writes',
    effect(
      'note',
      'Stored entries are still served, but new ones cannot be stored, so their reads reach the database.',
    ),
  ],
  'allkeys-lru': ['drops the keys that were used least recently', effect('ok', 'Hot entries stay. A good choice.')],
  'allkeys-lfu': [
    'drops the keys that are used least often',
    effect('ok', 'Hot entries stay, even through a flood of one-off reads. A good choice.'),
  ],
  'allkeys-random': ['drops any key at random', effect('warning', RANDOM)],
  'volatile-lru': [
    'drops the expiring keys that were used least recently',
    effect('ok', `Hot entries stay. ${ONLY_EXPIRING}`),
  ],
  'volatile-lfu': [
    'drops the expiring keys that are used least often',
    effect('ok', `Hot entries stay. ${ONLY_EXPIRING}`),
  ],
  'volatile-random': ['drops expiring keys at random', effect('warning', `${RANDOM} ${ONLY_EXPIRING}`)],
  'volatile-ttl': [
    'drops the keys that are closest to expiry',
    effect('warning', 'Short-lived entries and load locks go first, however hot they are.'),
  ],
};

const KEEPS_RECORDS = effect('ok', 'No record is forgotten early. A full server refuses new claims with UNAVAILABLE.');
const LOSES_RECORDS = effect(
  'problem',
  'Records can be dropped inside their window, and the work would run twice. Dedup refuses this server unless allowEviction is set.',
);

export function checkPolicy({ info }: Facts): Observation {
  const policy = escapeKey(info.maxmemory_policy ?? 'unknown');
  if (info.maxmemory === '0') {
    const meaning = 'Memory grows until the machine swaps or the system kills Redis';
    return {
      check: 'no-maxmemory',
      summary: `There is no maxmemory, so the policy (${policy}) never applies.`,
      cache: effect('warning', `${meaning}, which sends every read to the database at once.`),
      dedup: effect('warning', `Nothing is evicted. ${meaning}, which loses the records that were not saved.`),
      fix: 'Set maxmemory well below the memory of the machine, leaving room for snapshots and replication.',
    };
  }
  const [action, cache] = POLICIES[policy] ?? [
    'may drop keys',
    effect('note', 'This policy is not one of the usual eight.'),
  ];
  return {
    check: 'policy',
    summary: `maxmemory-policy is ${policy}: at its memory limit, Redis ${action}.`,
    cache,
    dedup: policy === 'noeviction' ? KEEPS_RECORDS : LOSES_RECORDS,
    fix: 'Use allkeys-lfu or allkeys-lru for a cache, and noeviction for dedup. For both, give dedup a server of its own (dedupRedis), or use noeviction with memory to spare.',
  };
}
