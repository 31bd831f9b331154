import { nameSchema, parseOptions } from '../../common/options.js';
import { type FilterOptions, filterSchema } from '../../filter/options.js';
import { declaring, type Decorator } from '../binding/declaration.js';

export type BloomSourceOptions = Omit<FilterOptions, 'source'>;

/** Gives a cache a filter of the ids that this method yields. It is built once every module is initialised. */
export function BloomSource<M extends FilterOptions['source']>(
  cache: string,
  options: BloomSourceOptions,
): Decorator<M> {
  return declaring('BloomSource', (method, owner) => {
    parseOptions(nameSchema, cache, `${owner}: the name of the cache`);
    parseOptions(filterSchema, { source: method, ...options }, owner);
    return {
      filter: (site, lifetime, instance) => {
        if (!instance) return site.refuse(`its provider is ${lifetime}, but a filter is built outside any request`);
        site.requireCache(cache);
        if (site.wall.cache(cache).hasFilter) site.refuse('its cache already has a filter');
        // By name, so that overrides and other decorators apply.
        const source = (Reflect.get(instance, site.declared.name) as FilterOptions['source']).bind(instance);
        site.wall.cache(cache).useFilter({ ...options, source });
      },
    };
  });
}
