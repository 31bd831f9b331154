import { AsyncLocalStorage } from 'node:async_hooks';
import { describe, expect, it, jest } from '@jest/globals';
import { range } from '../../src/common/arrays.js';
import { eventually, later, uniquePrefix } from '../support/wait.js';
import { BACKENDS, useWalls } from '../support/walls.js';

const setUps = BACKENDS.flatMap((backend) => [true, false].map((mirrored) => ({ backend, mirrored })));

describe.each(setUps)('a filter that checks itself ($backend, mirrored: $mirrored)', ({ backend, mirrored }) => {
  const walls = useWalls(backend);

  async function open(options?) {
    const [rows, wall] = [new Set([1]), await walls.open(mirrored ? {} : { localBytes: 1024 })];
    const source = jest.fn(() => [...rows]);
    const cache = wall.cache<any>(uniquePrefix(), { filter: { capacity: 1000, source, ...options } });
    await wall.ready();
    const load = jest.fn((id: number) => (rows.has(id) ? `row ${id}` : null));
    return { wall, rows, source, cache, load, read: (id: number) => cache.getOrLoad(id, () => load(id)) };
  }

  it('serves, admits and reports a row that was written behind its back, and rebuilds early once', async () => {
    const { wall, rows, source, cache, read } = await open();
    const built = new Promise((resolve) => wall.on('filterBuilt', resolve));
    rows.add(2).add(3);
    expect(await read(2)).toBe('row 2');
    expect(walls.errors).toMatchObject([{ code: 'FILTER_OUTDATED' }]);
    await eventually(async () => expect(await cache.mightExist(2)).toBe(true));
    await built;
    expect(await cache.mightExist(3)).toBe(true);

    rows.add(4);
    expect(await read(4)).toBe('row 4');
    // A reset makes it look at once whether a build is due.
    (cache as any).filterManager.invalidator.history.reset();
    await wall.ready();
    expect(source).toHaveBeenCalledTimes(2);
    expect(cache.stats().filter!.missedIds).toBe(2);
  });

  it('finds any number of new rows, however they are asked for', async () => {
    const { rows, cache, read } = await open();
    range(2, 300).forEach((id) => rows.add(id));
    const expected = (ids: number[]) => ids.map((id) => `row ${id}`);
    const sameId = Array(50).fill(2);
    expect(await Promise.all(sameId.map(read))).toEqual(expected(sameId));
    expect(await Promise.all(range(3, 100).map(read))).toEqual(expected(range(3, 100)));
    const many = (ids: number[]) => new Map(ids.map((id) => [id, `row ${id}`]));
    expect(await cache.getManyOrLoad(range(100, 300), many)).toEqual(expected(range(100, 300)));
  });

  it.each([[null], [[]], [0]])('lets only a few of a flood through to a loader that gives %p', async (nothing) => {
    const { cache } = await open();
    const load = jest.fn(() => nothing);
    const startedAt = performance.now();
    await Promise.all(range(1000, 3000).map((id) => cache.getOrLoad(id, load)));
    expect(load.mock.calls.length).toBeGreaterThanOrEqual(10);
    expect(load.mock.calls.length).toBeLessThanOrEqual(11 + (performance.now() - startedAt) / 1000);
    expect(walls.errors).toEqual([]);
  });

  it('is the textbook filter with verify: false', async () => {
    const { rows, load, read } = await open({ verify: false });
    rows.add(2);
    expect(await read(2)).toBeNull();
    expect(load).not.toHaveBeenCalled();
  });
});

describe('a filter', () => {
  const walls = useWalls('embedded');

  it('regains its allowance after a flood', async () => {
    const wall = await walls.open();
    const cache = wall.cache('rows', { filter: { capacity: 100, source: () => [1] } });
    await wall.ready();
    await Promise.all(range(100, 200).map((id) => cache.getOrLoad(id, () => null)));
    expect(await later(1000, () => cache.getOrLoad(2, () => 'found'))).toBe('found');
  });

  it('reads its source in no context, even if the package was first imported in one', async () => {
    const request = new AsyncLocalStorage<string>();
    const seen: unknown[] = [];
    await request.run('tenant', () =>
      jest.isolateModulesAsync(async () => {
        const wall = new (await import('../../src/index.js')).Cachewall();
        wall.cache('rows', { filter: { capacity: 10, source: () => (seen.push(request.getStore()), []) } });
        await wall.ready();
        await wall.close();
      }),
    );
    expect(seen).toEqual([undefined]);
  });
});
