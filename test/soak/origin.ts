import { range } from '../support/range.js';
import { clock, type Commit } from './history.js';

export const COLLECTIONS = ['list', 'set', 'ranking', 'record'] as const;
export type Table = 'rows' | 'users' | (typeof COLLECTIONS)[number];

export const ROWS = 64;
export const KEYS_PER_COLLECTION = 4;
export const FIRST_USERS = 100;

/** The database: a version per item, in the supervisor's memory, where no fault reaches it. */
export class Origin {
  readonly #items = new Map<string, { version: number; exists: boolean }>();
  readonly #onCommit: (commit: Commit) => void;
  #writes = 0;
  #users = FIRST_USERS;

  constructor(onCommit: (commit: Commit) => void) {
    this.#onCommit = onCommit;
    this.#commit('origin', 'rows', range(ROWS), true, -Infinity);
    this.#commit('origin', 'users', range(FIRST_USERS), true, -Infinity);
    for (const table of COLLECTIONS) this.#commit('origin', table, range(KEYS_PER_COLLECTION), true, -Infinity);
  }

  /** Null where there is no item. */
  read(table: Table, keys: number[]): (number | null)[] {
    return keys.map((key) => this.#items.get(`${table}/${key}`)).map((item) => (item?.exists ? item.version : null));
  }

  /** User ids run from 0 to one less than this. */
  countUsers(): number {
    return this.#users;
  }

  /** Without keys, creates the next user. */
  write(instance: string, table: Table, keys: number[] | undefined, exists: boolean) {
    return this.#commit(instance, table, keys ?? [this.#users++], exists, clock());
  }

  #commit(instance: string, table: Table, keys: number[], exists: boolean, at: number) {
    const write = ++this.#writes;
    for (const key of keys) {
      const item = `${table}/${key}`;
      const version = (this.#items.get(item)?.version ?? 0) + 1;
      this.#items.set(item, { version, exists });
      this.#onCommit({ write, instance, item, version, exists, at });
    }
    return { write, key: keys[0]!, version: this.read(table, keys)[0] ?? null };
  }
}

export type Written = ReturnType<Origin['write']>;
