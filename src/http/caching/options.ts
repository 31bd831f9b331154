import * as v from 'valibot';
import { cacheDefaultsEntries, type CacheOptions, type Tags, tagsSchema } from '../../cache/options.js';
import type { Cache } from '../../cache/types.js';
import { digest } from '../../codec/digest.js';
import type { Key } from '../../common/keys.js';
import { callback, duration, type Duration, nameSchema, orCallback, parseOptions } from '../../common/options.js';
import { bodyLimitSchema, ROOM_FOR_HEADERS } from '../body-limit.js';
import { type Scope, scopeSchema } from '../scope.js';
import { StoredReply } from './stored-reply.js';

const INHERITED = [
  'softTtl',
  'jitter',
  'staleIfError',
  'nullTtl',
  'version',
  'timeout',
  'maxLoads',
  'maxQueued',
  'local',
  'tenant',
] as const;

export interface ResponseFilter<Req> {
  /** A cache that has a filter, or its name. */
  cache: string | Pick<Cache, 'mightExist'>;
  /** The id that the request asks for, as that cache knows it. Nothing skips the filter. */
  id: (request: Req) => Key | null | undefined;
  /** The JSON body of the 404 for a rejected id. Default: a problem+json. */
  absent?: (request: Req) => unknown;
}

export interface ResponseCacheOptions<Req> extends Pick<CacheOptions, (typeof INHERITED)[number]> {
  /** Whose the reply is. A function that gives nothing bypasses the cache. */
  scope: Scope<Req>;
  /** The oldest that a served reply may be. Default: the wall's, or `'1m'`. */
  ttl?: Duration;
  /** For `wall.evictTags`. */
  tags?: Tags | ((request: Req) => Tags);
  /** Names the route's cache, for `wall.cache(name).clear()` and for stats. */
  name?: string;
  /** Answers 404 for ids that never existed, without running the handler. */
  filter?: ResponseFilter<Req>;
  /** A larger body passes through. Default 1 MiB. */
  maxBodyBytes?: number;
}

export interface ResponseCacheSettings<Req> extends Pick<
  ResponseCacheOptions<Req>,
  'scope' | 'tags' | 'name' | 'filter'
> {
  readonly maxBodyBytes: number;
  readonly cache: CacheOptions<StoredReply>;
  /** Equal on every instance for equal options. */
  readonly signature: string;
}

const isCache = (given: unknown): boolean => typeof (given as Partial<Cache> | null)?.mightExist === 'function';

// The cache's own checks without its defaults, which would hide the wall's.
const inherited = INHERITED.map(
  (name) =>
    [name, v.optional(v.unwrap(cacheDefaultsEntries[name] as v.OptionalSchema<v.GenericSchema, unknown>))] as const,
);

const schema = v.strictObject({
  ...Object.fromEntries(inherited),
  scope: scopeSchema,
  ttl: v.optional(duration()),
  tags: v.optional(orCallback(tagsSchema)),
  name: v.optional(nameSchema),
  filter: v.optional(
    v.strictObject({
      cache: v.lazy((given) => (isCache(given) ? v.unknown() : nameSchema)),
      id: callback(),
      absent: v.optional(callback()),
    }),
  ),
  maxBodyBytes: bodyLimitSchema,
});

export function parseResponseCacheOptions<Req>(
  given: ResponseCacheOptions<Req>,
  owner: string,
): ResponseCacheSettings<Req> {
  const parsed = parseOptions(schema, given ?? {}, owner) as ResponseCacheOptions<Req> & { maxBodyBytes: number };
  const { scope, tags, name, filter, maxBodyBytes, ...policy } = parsed;
  const stored = { immutable: true, classes: [StoredReply.format], maxValueBytes: maxBodyBytes + ROOM_FOR_HEADERS };
  const signature = digest([policy, maxBodyBytes, String(scope), String(tags)]);
  return { scope, tags, name, filter, maxBodyBytes, cache: { ...policy, ...stored }, signature };
}
