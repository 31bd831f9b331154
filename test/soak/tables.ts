import assert from 'node:assert/strict';
import { LRUCache } from 'lru-cache';
import type { Cachewall } from '../../src/index.js';
import { range } from '../support/range.js';
import { clock, LIMITS, type Provenance } from './history.js';
import type { Table } from './origin.js';

/** Every cached value says what it is and where it came from. */
export interface Stamp extends Provenance {
  item: string;
  version: number;
}
type Row = ReturnType<typeof rowOf>;

export interface OriginReader {
  read(table: Table, keys: number[]): Promise<(number | null)[]>;
  countUsers(): Promise<number>;
}

export const SHELVES = 5;
export const shelfOf = (key: number) => `shelf:${key % SHELVES}`;

// A few are large enough to be compressed, or to be split over several Redis keys.
const textLength = (item: string) => (item.endsWith('/13') ? 20_000 : 10);
const elementCount = (item: string) => (item.endsWith('/0') ? 1100 : 12);

function rowOf(stamp: Stamp) {
  return { stamp, changed: new Date(stamp.version), text: `${stamp.version} `.repeat(textLength(stamp.item)) };
}

/** One instance's caches and collections. A read gives the stamp of its result, and asserts that the rest fits it. */
export class Tables {
  readonly caches;
  readonly collections;
  /** Built on the rows and users, and never evicted themselves. */
  readonly #pages;
  /** When this instance last found each item absent. */
  readonly absentAt = new LRUCache<string, number>({ max: 1000 });
  readonly #instance: string;
  readonly #origin: OriginReader;

  constructor(wall: Cachewall, instance: string, origin: OriginReader) {
    this.#instance = instance;
    this.#origin = origin;
    const life = { ttl: LIMITS.ttl, softTtl: LIMITS.ttl / 4 };
    const filter = { source: async () => range(await origin.countUsers()), capacity: 1000, rebuildEvery: '10s' };
    this.caches = {
      rows: wall.cache<Row>('rows', { ...life, tags: (_, key) => [shelfOf(Number(key))] }),
      users: wall.cache<Row>('users', { ...life, filter }),
    };
    this.#pages = wall.cache<Row>('pages', { ...life, settleTime: 0 });
    const loading = <T>(table: Table, shape: (elements: string[]) => T) => ({
      ...life,
      load: async (key: number) => shape(elementsOf((await this.#load(table, [key])).get(key)!.stamp)),
    });
    this.collections = {
      list: wall.list<string, number>(
        'list',
        loading('list', (elements) => elements),
      ),
      set: wall.set<number>(
        'set',
        loading('set', (elements) => elements),
      ),
      ranking: wall.ranking<number>(
        'ranking',
        loading('ranking', (all) => all.map((member, at) => ({ member, score: -at }))),
      ),
      record: wall.record<Record<string, string>, number>(
        'record',
        loading('record', (all) => Object.fromEntries(all.entries())),
      ),
    };
  }

  row(table: Table, key: number, version: number | null): Row | null {
    const item = `${table}/${key}`;
    if (version !== null) return rowOf({ item, version, by: this.#instance, at: clock() });
    this.absentAt.set(item, clock());
    return null;
  }

  async read(table: Table, key: number): Promise<Stamp | null | undefined> {
    if (table !== 'rows' && table !== 'users') return this.#query(table, key);
    const load = async () => (await this.#load(table, [key])).get(key);
    const row = await this.caches[table].getOrLoad(key, load);
    assert.notEqual(row, undefined);
    return stampOf(row);
  }

  /** Through `depth` layers of pages. Each stamps the row anew, since the ages of layers add up. */
  async readLayered(table: 'rows' | 'users', key: number, depth: number): Promise<Stamp | null | undefined> {
    if (depth === 0) return this.read(table, key);
    const load = async () => this.row(table, key, (await this.readLayered(table, key, depth - 1))?.version ?? null);
    return stampOf(await this.#pages.getOrLoad([table, key, depth], load));
  }

  async readMany(table: 'rows' | 'users', keys: number[]) {
    return (await this.caches[table].getManyOrLoad(keys, (missing) => this.#load(table, missing))).map(stampOf);
  }

  /** Undefined for a miss. */
  async readCached(key: number) {
    return stampOf(await this.caches.rows.get(key));
  }

  async #load(table: Table, keys: number[]) {
    const versions = await this.#origin.read(table, keys);
    return new Map(keys.map((key, at) => [key, this.row(table, key, versions[at]!)]));
  }

  // Each query takes elements from both ends, so that a mix of two loads would show.
  async #query(table: keyof Tables['collections'], key: number): Promise<Stamp> {
    const { list, set, ranking, record } = this.collections;
    const count = elementCount(`${table}/${key}`);
    const queries = {
      list: async () => (await list.page(key, { limit: count + 1 })).items,
      set: () => set.union(key),
      ranking: async () => (await ranking.top(key, count + 1)).map(({ member }) => member),
      record: async () => Object.values((await record.fields(key, ...range(count).map(String))) ?? {}),
    };
    const elements = await queries[table]();
    assert.equal(elements.length, count);
    const stamp = JSON.parse(elements[0]!.slice(elements[0]!.indexOf('{')));
    assert.deepEqual(elements, elementsOf(stamp));
    return stamp;
  }
}

function elementsOf(stamp: Stamp): string[] {
  const text = JSON.stringify(stamp);
  return range(elementCount(stamp.item)).map((at) => String(at).padStart(4, '0') + text);
}

function stampOf(row: Row | null | undefined): Stamp | null | undefined {
  if (row) assert.deepEqual(row, rowOf(row.stamp));
  return row && row.stamp;
}
