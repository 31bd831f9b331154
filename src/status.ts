import { hostname } from 'node:os';
import * as v from 'valibot';
import type { Caches } from './cache/caches.js';
import type { CacheStats } from './cache/types.js';
import { keyText, tenantOf } from './common/keys.js';
import type { LeaseReport } from './invalidation/slow-holders.js';
import type { WallStats } from './wall-stats.js';

export const VERSION = '0.3.1';
export const HOT_KEYS_PER_CACHE = 10;

const countsSchema = v.object({
  hits: v.number(),
  /** With the calls that shared another's load. */
  misses: v.number(),
  missReasons: v.record(v.string(), v.number()),
  filterRejections: v.number(),
  loads: v.number(),
  failedLoads: v.number(),
  loadMs: v.number(),
});

/** What an instance tells `cachewall status`. Releases that differ may answer together, so fields are only ever added. */
export const statusSchema = v.object({
  host: v.string(),
  pid: v.number(),
  version: v.string(),
  uptimeMs: v.number(),
  redis: v.string(),
  deferredEvictions: v.number(),
  paused: v.boolean(),
  localBytes: v.number(),
  postgresLagMs: v.optional(v.number()),
  lease: v.string(),
  slowedBy: v.array(v.object({ instance: v.string(), writes: v.number(), ms: v.number() })),
  caches: v.array(
    v.object({
      name: v.string(),
      isRoute: v.boolean(),
      paused: v.boolean(),
      localBytes: v.number(),
      counts: countsSchema,
      hotKeys: v.array(v.object({ key: v.string(), tenant: v.optional(v.string()), perSecond: v.number() })),
    }),
  ),
});

export type InstanceStatus = v.InferOutput<typeof statusSchema>;
export type StatusCounts = v.InferOutput<typeof countsSchema>;

export function statusOf(
  { redis, deferredEvictions, paused, localBytes, postgres, caches: statsByName }: WallStats,
  { lease, slowedBy }: LeaseReport,
  caches: Caches,
): InstanceStatus {
  return {
    host: hostname(),
    pid: process.pid,
    version: VERSION,
    uptimeMs: Math.round(process.uptime() * 1000),
    redis,
    deferredEvictions,
    paused,
    localBytes,
    postgresLagMs: postgres?.lagMs,
    lease,
    slowedBy: [...slowedBy],
    caches: Object.entries(statsByName).map(([name, stats]) => {
      const isRoute = caches.policyOf(name)!.settings.isRoute === true;
      const hotIds = caches.hotIdsOf(name, HOT_KEYS_PER_CACHE);
      const hotKeys = hotIds.map(([id, perSecond]) => ({ key: keyText(id), tenant: tenantOf(id), perSecond }));
      return { name, isRoute, paused: stats.paused, localBytes: stats.localBytes, counts: countsOf(stats), hotKeys };
    }),
  };
}

function countsOf(stats: CacheStats): StatusCounts {
  const { localHits, redisHits, misses, joined, filterRejections, loads, failedLoads, loadMs } = stats;
  const missReasons = Object.fromEntries(Object.entries(stats.missReasons).filter(([, count]) => count > 0));
  return {
    hits: localHits + redisHits,
    misses: misses + joined,
    missReasons,
    filterRejections,
    loads,
    failedLoads,
    loadMs,
  };
}
