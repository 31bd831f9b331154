import * as v from 'valibot';
import { type CacheDefaults, cacheDefaultsEntries } from './cache/options.js';
import { CachewallError } from './common/errors.js';
import type { Logger } from './common/events.js';
import { DEFAULT_CLOSE_TIMEOUT_MS } from './common/lifecycle.js';
import { callback, duration, type Duration, MAX_TIMER_MS, parseOptions, wholeNumber } from './common/options.js';
import type { TenantSource } from './common/tenancy.js';
import { type RedisTarget, redisTargetSchema } from './redis/endpoint.js';

/**
 * How a wall reaches Redis, and what its caches share.
 *
 * @example
 * new Cachewall({ redis: 'redis://localhost:6379', prefix: 'shop', defaults: { ttl: '5m' } });
 */
export interface CachewallOptions {
  /** Without it the wall is embedded. In production that must be chosen with `false`. */
  redis?: RedisTarget | false;
  /** Starts every Redis key. Required with `redis`, and the same on every instance of a service. */
  prefix?: string;
  /** False keeps every cache paused in this process, whatever its own option says. Evictions and dedup go on. Default true. */
  enabled?: boolean;
  /** An odd number of independent Redis servers for Redlock. Default: the main one. */
  lockNodes?: readonly RedisTarget[];
  /** Where dedup records go. Default: the main Redis. */
  dedupRedis?: RedisTarget;
  /** Process memory for all caches together. Default 64 MiB. */
  localBytes?: number;
  /** The deadline of each Redis call. Default 250 ms. */
  redisTimeout?: Duration;
  /** How long a value loaded without Redis is served. Default 1 s. */
  outageTtl?: Duration;
  /**
   * False where the process is frozen between requests. Each read then asks Redis for the evictions that it has missed,
   * and no writer ever waits for this instance. That is the default on AWS Lambda, Vercel and Cloud Run. Elsewhere an
   * instance does so by itself after its first stalls.
   */
  lease?: boolean;
  /** How long `close()` waits for running work before it aborts it. Default 10 s. */
  closeTimeout?: Duration;
  /** Options that every cache starts from. */
  defaults?: CacheDefaults;
  /** Gives the current tenant, which separates keys, tags, responses and dedup records. */
  tenant?: TenantSource;
  /** Gets the errors that no listener does. Default: the console. */
  logger?: Logger;
}

export interface WallSettings {
  readonly shared?: { readonly redis: RedisTarget; readonly prefix: string };
  readonly enabled: boolean;
  readonly lockNodes?: readonly RedisTarget[];
  readonly dedupRedis?: RedisTarget;
  readonly localBytes: number;
  readonly redisTimeout: number;
  readonly outageTtl: number;
  readonly lease: boolean;
  readonly closeTimeout: number;
  readonly defaults: CacheDefaults;
  readonly tenant?: TenantSource;
  readonly logger: Logger;
}

const OWNER = 'Cachewall';
export const DEFAULT_REDIS_TIMEOUT_MS = 250;

export const prefixSchema = v.pipe(
  v.string(),
  v.regex(/^[\w.:@/-]{1,100}$/, 'must be 1 to 100 letters, digits or _ . : @ / -'),
);

/** Set by platforms that freeze a process between requests. Each new one would hold up writers until its lease ran out. */
const SERVERLESS_VARIABLES = ['AWS_LAMBDA_FUNCTION_NAME', 'VERCEL', 'K_SERVICE'];

const wallSchema = v.strictObject({
  redis: v.optional(v.lazy((given) => (given === false ? v.literal(false) : redisTargetSchema))),
  prefix: v.optional(prefixSchema),
  enabled: v.optional(v.boolean(), true),
  lockNodes: v.optional(
    v.pipe(
      v.array(redisTargetSchema),
      v.check(
        (nodes) => nodes.length % 2 === 1 && new Set(nodes).size === nodes.length,
        'must be an odd number of different servers',
      ),
    ),
  ),
  dedupRedis: v.optional(redisTargetSchema),
  localBytes: v.optional(wholeNumber(1024), 64 * 2 ** 20),
  redisTimeout: v.optional(duration(1, 600_000), DEFAULT_REDIS_TIMEOUT_MS),
  outageTtl: v.optional(duration(0), 1000),
  lease: v.optional(v.boolean(), () => !SERVERLESS_VARIABLES.some((name) => process.env[name])),
  closeTimeout: v.optional(duration(0, MAX_TIMER_MS), DEFAULT_CLOSE_TIMEOUT_MS),
  defaults: v.optional(v.strictObject(cacheDefaultsEntries)),
  tenant: v.optional(callback<TenantSource>()),
  logger: v.optional(
    v.custom<Logger>(
      (given) => typeof (given as Partial<Logger> | null)?.error === 'function',
      'must have an error method',
    ),
  ),
});

const consoleLogger: Logger = { error: (message) => console.error(`[cachewall] ${message}`) };

export function parseWallOptions(given: CachewallOptions): WallSettings {
  const { redis, prefix, logger = consoleLogger, ...rest } = parseOptions(wallSchema, given, OWNER);
  const settings = { ...rest, logger, defaults: given.defaults ?? {} };
  if (redis) {
    if (prefix === undefined) refuse('prefix', 'is required with "redis", so that two services never share entries');
    return { ...settings, shared: { redis, prefix } };
  }
  if (redis === undefined && process.env.NODE_ENV === 'production') {
    refuse(
      'redis',
      'is undefined in production, where each instance would cache alone. To choose that, set it to false',
    );
  }
  if (rest.lockNodes) refuse('lockNodes', 'needs "redis"');
  if (rest.dedupRedis) refuse('dedupRedis', 'needs "redis"');
  return settings;
}

function refuse(option: string, reason: string): never {
  throw new CachewallError('INVALID_OPTION', `${OWNER}: option "${option}" ${reason}`);
}
