import * as v from 'valibot';
import type { Key } from '../../common/keys.js';
import { callback, nameSchema, parseOptions } from '../../common/options.js';
import { type AsyncMethod, declaring, type Decorator } from '../binding/declaration.js';
import { complete } from '../results.js';
import type { ResultOf } from './cacheable.js';

export interface CachePutOptions<M extends AsyncMethod = AsyncMethod, T = object> {
  cache: string;
  key: (this: T, result: ResultOf<M>, ...args: Parameters<M>) => Key;
}

const schema = v.strictObject({
  cache: nameSchema,
  key: callback<(this: object, result: unknown, ...args: unknown[]) => Key>(),
});

/** Always runs the method, and caches its result. If another write of the key raced it, evicts the key instead. */
export function CachePut<M extends AsyncMethod, T = object>(options: NoInfer<CachePutOptions<M, T>>): Decorator<M, T> {
  return declaring('CachePut', (method, owner) => {
    const { cache: name, key } = parseOptions(schema, options, owner);
    return {
      declare: (site) => site.requireResult('Use @CacheEvict'),
      check: (site) => site.requireCache(name),
      bind: (site) => {
        const cache = site.wall.cache(name);
        return (self, args) =>
          cache
            .put(
              () => complete(site, method, self, args),
              (result) => key.call(self, result, ...args),
            )
            .catch(site.fail);
      },
      unbound: method,
    };
  });
}
