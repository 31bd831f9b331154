import { afterEach, describe, expect, it, jest } from '@jest/globals';
import { Cachewall, CachewallError } from '../../src/index.js';

const refusal = (code, text) => expect.objectContaining({ code, message: expect.stringContaining(text) });
// Every one of these is refused before a connection is made.
const redis = 'redis://127.0.0.1:1';

describe('wall options', () => {
  afterEach(() => jest.restoreAllMocks());

  it.each([
    [{ prefx: 'a' }, '"prefx" is not known'],
    [{ redis }, '"prefix" is required'],
    [{ redis, prefix: 'a{b}' }, '"prefix" must be'],
    [{ redis: '', prefix: 'a' }, '"redis" must be a redis://'],
    [{ redis: { host: undefined }, prefix: 'a' }, '"redis" must be a redis://'],
    [{ redis, prefix: 'a', lockNodes: [redis, `${redis}1`] }, 'odd number'],
    [{ lockNodes: [redis] }, '"lockNodes" needs "redis"'],
    [{ localBytes: -1 }, '"localBytes" must be a whole number'],
    [{ redisTimeout: 'soon' }, '"redisTimeout" must be a duration'],
    [{ defaults: { tll: 5 } }, '"defaults.tll" is not known'],
    [{ tenant: 'acme' }, '"tenant" must be a function'],
    [null, 'Cachewall must be'],
  ])('refuses %j', (options, text) => {
    expect(() => new Cachewall(options as any)).toThrow(refusal('INVALID_OPTION', text));
  });

  it('never echoes a malformed URL', () => {
    const open = () => new Cachewall({ redis: 'redis://user:hunter2@:port', prefix: 'a' });
    expect(open).toThrow(CachewallError);
    expect(open).not.toThrow(/hunter2/);
  });

  it('refuses a lost redis variable in production, but takes redis: false', () => {
    jest.replaceProperty(process, 'env', { ...process.env, NODE_ENV: 'production' });
    expect(() => new Cachewall({ redis: undefined })).toThrow(refusal('INVALID_OPTION', 'in production'));
    expect(new Cachewall({ redis: false }).stats().redis).toBe('embedded');
  });
});

describe('cache options', () => {
  it.each([
    [{ tll: '1m' }, 'cache "products": option "tll" is not known'],
    [{ ttl: 0 }, '"ttl" must be a duration'],
    [{ ttl: '5 parsecs' }, '"ttl" must be a duration'],
    [{ ttl: NaN }, '"ttl" must be a duration'],
    [{ ttl: '1s', softTtl: '2s' }, '"softTtl" must be shorter than "ttl"'],
    [{ jitter: 1 }, '"jitter" must be'],
    [{ maxLoads: 0 }, '"maxLoads" must be a whole number'],
    [{ timeout: '1y' }, '"timeout" must be a duration'],
    [{ tags: 'red' }, '"tags" must be a list'],
    [{ tags: [undefined] }, '"tags" must be a list'],
    [{ local: 'yes' }, '"local" must be boolean'],
    [{ filter: { capacity: 5 } }, '"filter.source" is required'],
    [{ filter: { source: () => [], capacity: 1e12 } }, '"filter.capacity" must be a whole number'],
  ])('refuses %j', (options, text) => {
    expect(() => new Cachewall().cache('products', options as any)).toThrow(refusal('INVALID_OPTION', text));
  });

  it('gives one cache per name, and refuses a second declaration that differs', () => {
    const wall = new Cachewall();
    const cache = wall.cache('products', { ttl: '5m' });
    expect(wall.cache('products')).toBe(cache);
    expect(wall.cache('products', { ttl: 300_000 })).toBe(cache);
    expect(() => wall.cache('products', { ttl: '1m' })).toThrow(refusal('INVALID_OPTION', 'already declared'));
    expect(() => wall.cache('')).toThrow(refusal('INVALID_OPTION', 'name'));
  });

  it('starts each cache from the wall’s defaults', async () => {
    const wall = new Cachewall({ defaults: { immutable: true } });
    const load = () => ({});
    expect(Object.isFrozen(await wall.cache('a', { immutable: undefined }).getOrLoad(1, load))).toBe(true);
    expect(Object.isFrozen(await wall.cache('b', { immutable: false }).getOrLoad(1, load))).toBe(false);
  });
});

describe('arguments', () => {
  const wall = new Cachewall();
  const cache = wall.cache<any>('products');

  it.each([[undefined], [null], [NaN], [{}], [true], [[]], [[1, undefined]], [[[1]]], [Array(2)]])(
    'refuses the key %p',
    async (key: any) => {
      for (const call of [
        cache.getOrLoad(key, () => 1),
        cache.get(key),
        cache.set(key, 1),
        cache.evict(key),
        cache.admit(key),
      ]) {
        await expect(call).rejects.toMatchObject({ code: 'INVALID_KEY' });
      }
    },
  );

  it.each([
    [() => cache.getOrLoad(1, Promise.resolve(1) as any), 'The loader must be a function'],
    [() => cache.getManyOrLoad('12' as any, () => new Map()), 'array of keys'],
    [() => cache.getManyOrLoad([1], () => [] as any), 'must give a Map'],
    [() => cache.getOrLoad(1, () => 1, { ttl: 5 } as any), '"ttl" is not known'],
    [() => cache.set(1, 1, { ttl: -5 }), '"ttl" must be a duration'],
    [() => cache.rebuildFilter(), 'has no filter'],
    [() => wall.evictTags(undefined as any), 'evictTags'],
  ])('names what is wrong with call %#', async (call, text) => {
    await expect(call()).rejects.toThrow(text);
  });

  it.each([
    [{ ttl: () => 'later' }, 'what "ttl" returns'],
    [{ tags: () => [undefined] }, 'what "tags" returns'],
  ])('returns the value unstored when an option function fails, and logs why', async (options, text) => {
    const logger = { error: jest.fn() };
    const faulty = new Cachewall({ logger }).cache('products', options as any);
    expect(await faulty.getOrLoad(1, () => 'value')).toBe('value');
    expect(await faulty.get(1)).toBeUndefined();
    expect(logger.error).toHaveBeenCalledWith(expect.stringContaining(text));
  });
});
