import assert from 'node:assert/strict';
import { setTimeout as sleep } from 'node:timers/promises';
import type { Cachewall } from '../../src/index.js';
import { range } from '../support/range.js';
import { type Catalog, CATALOG_KEYS } from './catalog.js';
import type { Dice } from './dice.js';
import { clock, LIMITS } from './history.js';
import { COLLECTIONS, FIRST_USERS, KEYS_PER_COLLECTION, ROWS, type Table, type Written } from './origin.js';
import type { Recorder } from './recorder.js';
import { shelfOf, SHELVES, type Tables } from './tables.js';

export const INSTANCES = 4;
/** Racing bare `set`s may land in any order, so each of these rows has one writer. All write to the other rows. */
const OWNED_ROWS = 16;
const SHARED_ROWS = range(ROWS).slice(OWNED_ROWS);
/** Ledger keys follow the clock, so that all instances contend for the new ones and repeat the older ones. */
const MS_PER_LEDGER_KEY = 50;
const LEDGER_KEYS_IN_USE = 100;
const DECLINED = new Error('The handler throws on purpose');

export interface WorkloadParts {
  wall: Cachewall;
  tables: Tables;
  catalog: Catalog;
  recorder: Recorder;
  dice: Dice;
  slot: number;
  /** Users to create per thousand calls. */
  newUsers: number;
  commit(table: Table, keys: number[] | undefined, exists: boolean): Promise<Written>;
}

/** The mix of calls that one instance makes. */
export function workload({ wall, tables, catalog, recorder, dice, slot, newUsers, commit }: WorkloadParts) {
  const { caches, collections } = tables;
  // The soak makes Redis evict, and the checker counts what that loses.
  const ledger = { window: LIMITS.window, allowEviction: true };
  const claims = wall.dedup('claims', ledger);
  const orders = wall.once<string>('orders', { ...ledger, lease: LIMITS.lease });
  const beingWritten = new Set<number>();
  let newestUser = FIRST_USERS;

  const anyRow = () => dice.below(ROWS);
  // Mostly ids that are about to be created or just were, and some that never exist.
  const anyUser = () =>
    dice.pick([newestUser + dice.between(-5, 3), newestUser - dice.below(FIRST_USERS), 1e6 + dice.below(1e6)]);
  const ledgerKey = () =>
    String(Math.floor(clock() / MS_PER_LEDGER_KEY) - dice.below(dice.pick([1, LEDGER_KEYS_IN_USE])));

  const read = (table: Table, key: number) => recorder.read(table, [key], async () => [await tables.read(table, key)]);
  const readLayered = (table: 'rows' | 'users', key: number) =>
    recorder.read(table, [key], async () => [await tables.readLayered(table, key, dice.between(1, 2))]);
  const readMany = (table: 'rows' | 'users', keys: number[]) =>
    recorder.read(table, keys, () => tables.readMany(table, keys));
  const readCached = (key: number) => recorder.read('rows', [key], async () => [await tables.readCached(key)]);

  const change = (
    table: Table,
    keys: number[] | undefined,
    tell: (written: Written) => Promise<boolean>,
    exists = true,
  ) =>
    recorder.write(table, async () => {
      const written = await commit(table, keys, exists);
      return [written, await tell(written)];
    });

  function writeOne(table: 'rows' | 'users', keys: number[] | undefined, how: 'evict' | 'set' | 'put') {
    const cache = caches[table];
    const exists = table === 'users' || dice.below(6) > 0;
    const valueOf = ({ key, version }: Written) => tables.row(table, key, version);
    if (how === 'evict') return change(table, keys, ({ key }) => cache.evict(key), exists);
    if (how === 'set') return change(table, keys, (written) => cache.set(written.key, valueOf(written)), exists);
    return recorder.write(table, async () => {
      let written!: Written;
      await cache.put(
        async () => valueOf((written = await commit(table, keys, exists))),
        () => written.key,
      );
      return [written];
    });
  }

  async function writeOwnRow() {
    const key = slot + INSTANCES * dice.below(OWNED_ROWS / INSTANCES);
    if (beingWritten.has(key)) return;
    beingWritten.add(key);
    await writeOne('rows', [key], dice.pick(['set', 'set', 'evict']));
    beingWritten.delete(key);
  }

  const writeShelf = (shelf: string) =>
    change(
      'rows',
      SHARED_ROWS.filter((key) => shelfOf(key) === shelf),
      () => wall.evictTags(shelf),
    );

  const writeCollection = (table: (typeof COLLECTIONS)[number]) =>
    dice.below(8) === 0
      ? change(table, range(KEYS_PER_COLLECTION), () => collections[table].clear())
      : change(table, [dice.below(KEYS_PER_COLLECTION)], ({ key }) => collections[table].evict(key));

  const claim = (id: string, event: number) =>
    recorder.run('claim', `${id}/${event}`, async (onWin) => {
      if (await claims.claim(id, event)) onWin();
    });

  const runOnce = (key: string) =>
    recorder.run('once', key, async (onWin) => {
      const work = async () => {
        if (dice.below(10) === 0) throw DECLINED;
        onWin();
        await sleep(dice.pick([2, 10, 50, 300, 900]));
        return `order ${key}`;
      };
      try {
        assert.equal(await orders.run(key, work), `order ${key}`);
      } catch (error) {
        if (error !== DECLINED) throw error;
      }
    });

  const mix: [weight: number, call: () => Promise<void>][] = [
    [380, () => read('rows', anyRow())],
    [120, () => readLayered('rows', anyRow())],
    [50, () => readMany('rows', range(6).map(anyRow))],
    [40, () => readCached(anyRow())],
    [100, () => read('users', anyUser())],
    [30, () => readLayered('users', anyUser())],
    [20, () => readMany('users', range(6).map(anyUser))],
    [40, () => read(dice.pick(COLLECTIONS), dice.below(20) === 0 ? 0 : dice.between(1, KEYS_PER_COLLECTION - 1))],
    [100, () => catalog.read(dice.below(CATALOG_KEYS))],
    [14, () => writeOne('rows', [dice.pick(SHARED_ROWS)], dice.pick(['evict', 'put']))],
    // Several writers on few rows, for puts that race.
    [10, () => writeOne('rows', [dice.pick(SHARED_ROWS.slice(0, 2))], dice.pick(['evict', 'put', 'put']))],
    [10, writeOwnRow],
    [2, () => writeShelf(shelfOf(dice.below(SHELVES)))],
    [0.3, () => change('rows', SHARED_ROWS, () => caches.rows.clear())],
    [newUsers, () => writeOne('users', undefined, dice.pick(['evict', 'set', 'put']))],
    [3, () => writeCollection(dice.pick(COLLECTIONS))],
    [120, () => claim(ledgerKey(), dice.below(3))],
    [55, () => runOnce(ledgerKey())],
  ];
  const total = mix.reduce((sum, [weight]) => sum + weight, 0);

  return {
    next(): Promise<void> {
      let point = (dice.below(1e6) / 1e6) * total;
      return mix.find(([weight]) => (point -= weight) < 0)![1]();
    },
    /** Reads what another instance has just written, which is when a stale read is likeliest. */
    chase(table: Table, key: number): Promise<void> {
      if (table === 'users') newestUser = Math.max(newestUser, key);
      return (table === 'rows' || table === 'users') && dice.below(2) === 0
        ? readLayered(table, key)
        : read(table, key);
    },
  };
}
