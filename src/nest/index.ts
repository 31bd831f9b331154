export { BloomSource, type BloomSourceOptions } from './decorators/bloom-source.js';
export { CacheEvict, type CacheEvictOptions } from './decorators/cache-evict.js';
export { CachePut, type CachePutOptions } from './decorators/cache-put.js';
export { Cacheable, type CacheableOptions } from './decorators/cacheable.js';
export { DedupOnce, type DropOptions, type ReplayOptions } from './decorators/dedup-once.js';
export { getCacheToken, InjectCache } from './decorators/inject-cache.js';
export { CachewallException } from './exceptions.js';
export { CacheResponse, type CacheResponseOptions, type IdempotentRouteOptions } from './http/index.js';
export { CachewallModule, type CachewallModuleOptions } from './module.js';
