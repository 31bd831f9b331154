import * as v from 'valibot';
import { type Tags, tagsSchema } from '../../cache/options.js';
import { type Key, keyId } from '../../common/keys.js';
import { callback, nameSchema, orCallback, parseOptions } from '../../common/options.js';
import { type AsyncMethod, declaring, type Decorator, type Handler, type Method } from '../binding/declaration.js';
import type { Site } from '../binding/site.js';
import { complete } from '../results.js';
import type { ResultOf } from './cacheable.js';

export interface CacheEvictOptions<M extends AsyncMethod = AsyncMethod, T = object> {
  /** Required with `key`, `resultKey` or `all`. */
  cache?: string;
  /** Asked before the method runs. */
  key?: (this: T, ...args: Parameters<M>) => Key;
  /** For an id that only the result holds. Not asked if the method throws or gives nothing. */
  resultKey?: (this: T, result: NonNullable<ResultOf<M>>, ...args: Parameters<M>) => Key;
  /** Evicted in every cache. A function is asked before the method runs. */
  tags?: Tags | ((this: T, ...args: Parameters<M>) => Tags);
  /** Clears the cache, for the current tenant. */
  all?: boolean;
  /** False evicts `tags` only in the caches that tenants share, and so needs no tenant. */
  tenant?: boolean;
}

type OfCall<R> = (this: object, ...args: unknown[]) => R;

const schema = v.pipe(
  v.strictObject({
    cache: v.optional(nameSchema),
    key: v.optional(callback<OfCall<Key>>()),
    resultKey: v.optional(callback<OfCall<Key>>()),
    tags: v.optional(orCallback<typeof tagsSchema, OfCall<Tags>>(tagsSchema)),
    all: v.optional(v.boolean()),
    tenant: v.optional(v.boolean()),
  }),
  v.check(
    ({ key, resultKey, all, tags }) => Boolean(key ?? resultKey ?? tags ?? all),
    'needs one of "key", "resultKey", "tags" and "all"',
  ),
  v.check(
    ({ cache, key, resultKey, all }) => (cache !== undefined) === Boolean(key ?? resultKey ?? all),
    'needs "cache" with "key", "resultKey" or "all", and only then: tags reach every cache',
  ),
  v.check(({ tenant, tags }) => tenant === undefined || tags !== undefined, 'takes "tenant" only with "tags"'),
);

type Settings = v.InferOutput<typeof schema>;

/** Evicts after the method, even if it throws: it may have written first. */
export function CacheEvict<M extends AsyncMethod, T = object>(
  options: NoInfer<CacheEvictOptions<M, T>>,
): Decorator<M, T> {
  return declaring('CacheEvict', (method, owner) => {
    const settings = parseOptions(schema, options, owner);
    return {
      check: (site) => settings.cache !== undefined && site.requireCache(settings.cache),
      bind: (site) => {
        const run = evicting(site, method, settings);
        return (self, args) => run(self, args).catch(site.fail);
      },
      unbound: method,
    };
  });
}

function evicting(site: Site, method: Method, settings: Settings): Handler {
  const { wall } = site;
  const cache = settings.cache === undefined ? undefined : wall.cache(settings.cache);
  const evictTags = (tags: Tags): Promise<boolean> =>
    settings.tenant === false ? wall.evictSharedTags(...tags) : wall.evictTags(...tags);
  const evictResult = async (self: object, result: unknown, args: unknown[]): Promise<unknown> =>
    result !== undefined && result !== null && cache!.evict(settings.resultKey!.call(self, result, ...args));

  return async (self, args) => {
    // Taken first: a bad key then stops the call before it writes, and an ORM may strip the id of what it removes.
    const key = settings.key?.apply(self, args);
    if (settings.key) keyId(key!);
    const tags =
      typeof settings.tags === 'function'
        ? parseOptions(tagsSchema, settings.tags.apply(self, args), `${site.label}: the result of "tags"`)
        : settings.tags;
    const evict = (result?: unknown): Promise<unknown> =>
      Promise.all([
        key !== undefined && cache!.evict(key),
        settings.resultKey && evictResult(self, result, args),
        settings.all && cache!.clear(),
        tags && evictTags(tags),
      ]);

    let result: unknown;
    try {
      result = await complete(site, method, self, args);
    } catch (error) {
      await evict().catch((fault: unknown) => wall.report(fault));
      throw error;
    }
    await evict(result);
    return result;
  };
}
