import { describe, expect, jest, test } from '@jest/globals';
import { gate, uniquePrefix as name } from '../support/wait.js';
import { useWalls } from '../support/walls.js';
import { numbers, texts } from './behaviour.js';

const walls = useWalls('embedded');
const refusal = (code: string, words: RegExp) => ({ code, message: expect.stringMatching(words) });

describe('declaring a collection', () => {
  const load = () => [];

  test.each([
    ['list', {}, /list "c": option "load" is required/],
    ['list', { load, tll: 5 }, /option "tll" is not known/],
    ['set', { load, sliding: true }, /option "sliding" is not known/],
    ['set', { load, ttl: () => 5 }, /option "ttl" must be a duration/],
    ['ranking', { load, maxElements: 1_000_001 }, /option "maxElements" must be a whole number from 1 to 1000000/],
    ['ranking', { load, ttl: '1s', softTtl: '2s' }, /"softTtl" must be shorter/],
    ['record', { load, maxAge: '1h' }, /"maxAge" needs "sliding"/],
    ['record', { load, sliding: true, ttl: '1h', maxAge: '1m' }, /"maxAge" must not be shorter/],
  ])('refuses a %s with bad options, by name (%#)', async (type, options, words) => {
    const wall: any = await walls.open();
    expect(() => wall[type]('c', options)).toThrow(expect.objectContaining(refusal('INVALID_OPTION', words)));
  });

  test("refuses a wall's default that is a function of a cache's value", async () => {
    const wall = await walls.open({ defaults: { tags: (value: any) => [value.id] } });
    expect(() => wall.list('c', { load })).toThrow(/option "tags" is required/);
    expect(await wall.list('c', { load, tags: [] }).page('k')).toEqual({ items: [], total: 0 });
  });

  test('gives the same one again, and keeps types and caches of one name apart', async () => {
    const wall = await walls.open();
    const long = 'n'.repeat(200);
    const list = wall.list(long, { load });
    expect(wall.list(long)).toBe(list);
    expect(wall.list(long, { load })).toBe(list);
    expect(() => wall.list(long, { load, ttl: 5 })).toThrow(/already declared/);
    await list.page('k');
    expect(await wall.set(long, { load: () => ['a'] }).size('k')).toBe(1);
    expect(await wall.cache(long).get('k')).toBeUndefined();
  });
});

describe('a query', () => {
  test('with bad arguments is refused before any load', async () => {
    const wall: any = await walls.open();
    const load = jest.fn();
    const [list, set, ranking, record] = ['list', 'set', 'ranking', 'record'].map((type) => wall[type]('c', { load }));
    const cases: [Promise<unknown>, string, RegExp][] = [
      [list.page(undefined), 'INVALID_KEY', /undefined/],
      [list.page('k', { offset: -1 }), 'INVALID_OPTION', /"offset" must be a whole number/],
      [list.page('k', { limit: '20' }), 'INVALID_OPTION', /"limit" must be a whole number/],
      [set.has('k', undefined), 'INVALID_ARGUMENT', /a member must be a string/],
      [set.union(...texts(1001)), 'INVALID_ARGUMENT', /at most 1000 sets/],
      [ranking.top('k', NaN), 'INVALID_ARGUMENT', /count of top/],
      [ranking.between('k', 0), 'INVALID_ARGUMENT', /a bound of between must be a number/],
      [record.fields('k', ['a']), 'INVALID_ARGUMENT', /the name of a field/],
    ];
    for (const [query, code, words] of cases) await expect(query).rejects.toMatchObject(refusal(code, words));
    expect(load).not.toHaveBeenCalled();
  });

  test('is refused once the wall is closed', async () => {
    const wall = await walls.open();
    const list = wall.list('c', { load: () => [1] });
    const running = list.page('k');
    await wall.close();
    expect((await running).total).toBe(1);
    await expect(list.page('k')).rejects.toMatchObject({ code: 'CLOSED' });
  });
});

describe('a load', () => {
  class Document {
    get title() {
      return 'hidden';
    }
  }

  test.each([
    ['set', 'abc', 'INVALID_ARGUMENT', /must give an array, an iterable or an async iterable/],
    ['set', [{ id: 1 }], 'INVALID_ARGUMENT', /a member that "load" gave must be a string/],
    ['set', ['x'.repeat(1025)], 'VALUE_TOO_LARGE', /longer than 1024 characters/],
    [
      'ranking',
      [{ member: 'a', score: '12' }],
      'INVALID_ARGUMENT',
      /a score .* must be a number, but it is of type string/,
    ],
    ['ranking', [{ member: 'a', score: NaN }], 'INVALID_ARGUMENT', /but it is NaN/],
    ['record', new Map([['a', 1]]), 'INVALID_ARGUMENT', /plain object/],
    ['record', new Document(), 'INVALID_ARGUMENT', /plain object/],
    ['list', new Array(1_000_001), 'VALUE_TOO_LARGE', /more than 1000000 elements/],
  ])('of a %s that gives the wrong thing fails with the cause (%#)', async (type, loaded, code, words) => {
    const collection = ((await walls.open()) as any)[type]('c', { load: () => loaded });
    const query = { list: 'page', set: 'size', ranking: 'rank', record: 'fields' }[type]!;
    await expect(collection[query]('k', type === 'list' ? {} : 'a')).rejects.toMatchObject(refusal(code, words));
  });

  test('that never ends is stopped and closed at the limit, even if it repeats itself', async () => {
    let taken = 0;
    const closed = jest.fn();
    const set = (await walls.open()).set('c', {
      maxElements: 5000,
      async *load() {
        try {
          for (;;) yield (taken++, 'same');
        } finally {
          closed();
        }
      },
    });
    await expect(set.size('k')).rejects.toMatchObject(refusal('VALUE_TOO_LARGE', /more than 5000 elements/));
    expect([taken, closed.mock.calls.length]).toEqual([5001, 1]);
  });

  test('of exactly the limit is taken', async () => {
    expect(await (await walls.open()).set('c', { maxElements: 3, load: () => texts(3) }).size('k')).toBe(3);
  });

  test('lets timers run while it is taken in, and stops at its timeout', async () => {
    const closed = gate();
    const list = (await walls.open()).list('c', {
      timeout: 5,
      *load() {
        try {
          for (;;) yield { at: new Date() };
        } finally {
          closed.open();
        }
      },
    });
    await expect(list.page('k')).rejects.toMatchObject({ code: 'TIMEOUT' });
    await closed.promise;
  });

  test('too large for localBytes answers all who waited, and is reported', async () => {
    const load = jest.fn(() => numbers(50_000));
    const list = (await walls.open({ localBytes: 20_000 })).list(name(), { load });
    const pages = await Promise.all(numbers(20).map((offset) => list.page('k', { offset, limit: 1 })));
    expect(pages.flatMap(({ items }) => items)).toEqual(numbers(20));
    expect(load).toHaveBeenCalledTimes(1);
    expect(walls.errors).toMatchObject([refusal('VALUE_TOO_LARGE', /localBytes is 20000/)]);
  });
});

describe('an embedded collection', () => {
  test('counts against localBytes, holds one load of a key, and is freed by evict', async () => {
    const wall = await walls.open();
    const set = wall.set('c', { load: () => texts(10_000) });
    await set.size('k');
    const once = wall.stats().localBytes;
    expect(once).toBeGreaterThan(400_000);
    await set.clear();
    await set.size('k');
    expect(wall.stats().localBytes).toBeLessThan(1.1 * once);
    await set.evict('k');
    expect(wall.stats().localBytes).toBe(0);
  });

  test('decodes only the items near the page', async () => {
    class Row {
      constructor(public id: number) {}
    }
    const decode = jest.fn((id: any) => new Row(id));
    const classes = [{ name: 'Row', class: Row, encode: (row: Row) => row.id, decode }];
    const list = (await walls.open()).list('c', { classes, load: () => numbers(10_000).map((id) => new Row(id)) });
    await list.page('k');
    decode.mockClear();
    expect((await list.page('k', { offset: 5000 })).items[0]).toEqual(new Row(5000));
    expect(decode.mock.calls.length).toBeLessThanOrEqual(48);
  });

  test('that slides lives on while it is read', async () => {
    const load = jest.fn(() => ({ a: 1 }));
    const record = (await walls.open()).record('c', { load, sliding: true, ttl: '30m' });
    let time = performance.now();
    const clock = jest.spyOn(performance, 'now').mockImplementation(() => time);
    try {
      for (const minutes of [0, 29, 29, 29]) {
        time += minutes * 60_000;
        await record.fields('k', 'a');
      }
      expect(load).toHaveBeenCalledTimes(1);
      time += 31 * 60_000;
      await record.fields('k', 'a');
      expect(load).toHaveBeenCalledTimes(2);
    } finally {
      clock.mockRestore();
    }
  });
});
