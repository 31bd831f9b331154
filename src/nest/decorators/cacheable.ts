import * as v from 'valibot';
import { type CacheOptions, parseCacheOptions } from '../../cache/options.js';
import { CachewallError } from '../../common/errors.js';
import type { Key } from '../../common/keys.js';
import { callback, nameSchema, parseOptions } from '../../common/options.js';
import { type AsyncMethod, declaring, type Decorator, type Lifetime } from '../binding/declaration.js';
import type { Site } from '../binding/site.js';
import { CachedMethod, type CallOptions } from './cached-method.js';

export type ResultOf<M extends AsyncMethod> = Awaited<ReturnType<M>>;

export interface CacheableOptions<M extends AsyncMethod = AsyncMethod, T = object> extends Omit<
  CacheOptions<NonNullable<ResultOf<M>>>,
  'filter'
> {
  /** A cache that other methods can share and evict. It needs `key`. Default: `Class.method`. */
  cache?: string;
  /** Default: all the arguments. */
  key?: (this: T, ...args: Parameters<M>) => Key;
  /** False sends this call straight to the method. */
  condition?: (this: T, ...args: Parameters<M>) => boolean;
  /** True keeps this result from the cache and from other callers. It is not asked about absent results. */
  unless?: (value: NonNullable<ResultOf<M>>) => boolean;
  /** What an id that the cache's filter rejects returns or throws. Required on a cache with a filter. */
  absent?: () => ResultOf<M>;
}

const schema = v.looseObject({
  cache: v.optional(nameSchema),
  key: v.optional(callback()),
  condition: v.optional(callback()),
  unless: v.optional(callback()),
  absent: v.optional(callback()),
  filter: v.optional(v.never('is not known here: use @BloomSource')),
});

/** Serves the method's result from a cache, and runs it once in the fleet on a miss. */
export function Cacheable<M extends AsyncMethod, T = object>(
  options: NoInfer<CacheableOptions<M, T>> = {},
): Decorator<M, T> {
  return declaring('Cacheable', (method, owner) => {
    const { cache, key, condition, unless, absent, ...rest } = parseOptions(schema, options, owner);
    const call = { key, condition, unless, absent } as CallOptions;
    const cacheOptions = rest as CacheOptions;
    parseCacheOptions(cacheOptions, {}, owner);
    if (cache !== undefined && !key) {
      throw new CachewallError('INVALID_OPTION', `${owner}: option "key" is required with "cache"`);
    }
    const hasOptions = Object.values(cacheOptions).some((value) => value !== undefined);
    const nameAt = (site: Site): string => cache ?? site.defaultName;
    return {
      unnamed: cache === undefined ? 'cache' : undefined,
      declare: (site) => {
        site.requireResult('Use @CacheResponse, or cache the service method that it calls');
        if (!key && site.signature.context) site.refuse(`it takes ${site.signature.context}, ${NEEDS_KEY}`);
        if (hasOptions) site.wall.cache(nameAt(site), cacheOptions);
      },
      start: (site) => void site.wall.cache(nameAt(site)),
      check: (site, lifetime) => check(site, lifetime, call, site.wall.cache(nameAt(site)).hasFilter),
      bind: (site) => new CachedMethod(site, site.wall.cache(nameAt(site)), method, call).call,
      unbound: method,
      isOptional: true,
    };
  });
}

const NEEDS_KEY = 'so its result may belong to one caller. Give a "key" that says whose it is';

function check(site: Site, lifetime: Lifetime, { key, absent }: CallOptions, hasFilter: boolean): void {
  if (!key && lifetime !== 'singleton') site.refuse(`its provider is ${lifetime}, ${NEEDS_KEY}`);
  if (hasFilter && !key) site.refuse('its cache has a filter, so it needs a "key" that gives the id');
  if (hasFilter && !absent) {
    site.refuse('its cache has a filter, so it needs "absent", to say what an unknown id returns or throws');
  }
}
