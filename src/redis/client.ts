import { Cluster, type ClusterOptions, Redis, type RedisOptions } from 'ioredis';
import * as v from 'valibot';

/** An ioredis 5 or 6 client or Cluster. Only its settings are used: Cachewall opens connections of its own. */
export interface RedisClientLike {
  readonly isCluster: boolean;
  readonly options: object;
  duplicate(): unknown;
}

/** A `redis://` or `rediss://` URL, a socket path, ioredis options (Sentinel too), or a client. */
export type RedisTarget = string | RedisOptions | RedisClientLike;

export type Client = Redis | Cluster;

export const redisTargetSchema: v.GenericSchema<RedisTarget, RedisTarget> = v.custom<RedisTarget>(
  (given) =>
    typeof given === 'string'
      ? given.startsWith('/') || (/^rediss?:\/\//.test(given) && URL.canParse(given))
      : typeof given === 'object' && given !== null && (isClient(given) || isOptions(given)),
  'must be a redis:// or rediss:// URL, ioredis options, or an ioredis client',
);

const retryDelay = (attempt: number): number => Math.min(attempt * 50, 500);

// Nothing is queued or sent twice, so a command that was given up on cannot run after a reconnect.
const NODE_SETTINGS = {
  protocol: 2,
  replyMapping: 'legacy',
  keyPrefix: '',
  stringNumbers: false,
  enableAutoPipelining: false,
  autoResendUnfulfilledCommands: false,
  autoResubscribe: false,
  maxRetriesPerRequest: 0,
  // The link's probe does this job, and needs no right to INFO.
  enableReadyCheck: false,
  commandTimeout: undefined,
  connectTimeout: 3000,
  disconnectTimeout: 50,
  reconnectOnError: (error: Error): boolean => error.message.includes('READONLY'),
} satisfies RedisOptions;

const SERVER_SETTINGS = {
  ...NODE_SETTINGS,
  lazyConnect: false,
  enableOfflineQueue: false,
  role: 'master',
  failoverDetector: true,
  retryStrategy: retryDelay,
  sentinelRetryStrategy: retryDelay,
  sentinelReconnectStrategy: retryDelay,
  sentinelCommandTimeout: 1000,
} satisfies RedisOptions;

// The queue must be on for a node that is still connecting; RedisLink sends nothing while the cluster itself is not ready.
const CLUSTER_SETTINGS = {
  keyPrefix: '',
  lazyConnect: false,
  enableOfflineQueue: true,
  enableAutoPipelining: false,
  scaleReads: 'master',
  clusterRetryStrategy: retryDelay,
  // A node that reconnected by itself could have restarted unnoticed.
  clusterNodeRetryStrategy: null,
  retryDelayOnFailover: 0,
  retryDelayOnClusterDown: 0,
  retryDelayOnTryAgain: 20,
  slotsRefreshInterval: 2000,
} satisfies ClusterOptions;

/** Opens a connection of Cachewall's own. A user's client is never changed. */
export function openClient(target: RedisTarget): Client {
  if (typeof target === 'string') return new Redis(target, SERVER_SETTINGS);
  if (!isClient(target)) return new Redis({ ...target, ...SERVER_SETTINGS });
  if (!target.isCluster) return (target as Redis).duplicate(SERVER_SETTINGS);
  const redisOptions = { ...(target as Cluster).options.redisOptions, ...NODE_SETTINGS };
  return (target as Cluster).duplicate([], { ...CLUSTER_SETTINGS, redisOptions });
}

/** The user's ioredis `keyPrefix`. Cachewall adds it to keys itself, so that scripts and slots see whole names. */
export function keyPrefixOf(target: RedisTarget): string {
  if (typeof target === 'string') return '';
  const options: ClusterOptions = isClient(target) ? target.options : target;
  return options.keyPrefix || options.redisOptions?.keyPrefix || '';
}

export function isCluster(client: Client): client is Cluster {
  return client.isCluster;
}

/** The settings of the connections that a client makes to servers. */
export function serverOptionsOf(client: Client): RedisOptions {
  return isCluster(client) ? (client.options.redisOptions ?? {}) : client.options;
}

function isClient(target: object): target is RedisClientLike {
  return 'duplicate' in target && 'isCluster' in target;
}

// Options that name no server would silently mean localhost, as would another library's client.
function isOptions(target: object): boolean {
  const { host, port, path, sentinels, Connector } = target as RedisOptions;
  return !('duplicate' in target) && Boolean(host ?? port ?? path ?? sentinels ?? Connector);
}
