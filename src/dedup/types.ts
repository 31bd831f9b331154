import type { ClassOption } from '../codec/class-registry.js';
import type { Key } from '../common/keys.js';
import type { Duration } from '../common/options.js';

export type DedupLayout = 'packed' | 'bitmap' | 'intset' | 'hash' | 'key';

interface LedgerOptions {
  /** How long a key is remembered, at least. */
  window?: Duration;
  /** `false` shares the records between tenants. */
  tenant?: boolean;
  /** What a call does when it cannot be recorded: reject with `UNAVAILABLE` (default), or go ahead and risk a repeat. */
  onUnavailable?: 'refuse' | 'run';
  /** Accept a Redis that may evict keys, and so forget early. */
  allowEviction?: boolean;
  /** Allows calls inside `wall.transaction`, for work that a rollback does not undo. Their records stand regardless. */
  outlivesRollback?: boolean;
}

export interface DedupOptions extends LedgerOptions {
  window: Duration;
  /** How records are laid out in Redis. `'packed'` by default. */
  layout?: DedupLayout;
}

export interface OnceOptions extends LedgerOptions {
  /** How long a result is remembered after its run ends. `'24h'` by default. */
  window?: Duration;
  /** How long a silent owner keeps its key. It is renewed while the work runs. `'5s'` by default. */
  lease?: Duration;
  /** What a retry does when the owner died mid-run: run again (default), or reject with `ABANDONED`. */
  onAbandoned?: 'run' | 'refuse';
  /** How long a repeat waits for the first result before it rejects with `TIMEOUT`. `'30s'` by default. */
  timeout?: Duration;
  /** A larger result is returned and counts as done, but repeats reject with `RESULT_NOT_KEPT`. 1 MiB by default. */
  maxResultBytes?: number;
  /** The classes that results hold. */
  classes?: readonly ClassOption[];
}

/** One of the numbered events of an id. */
export interface DedupEvent {
  id: Key;
  /** 0 (default) to 1023. */
  slot?: number;
}

/** Tells the first sight of an event from its repeats. */
export interface Dedup {
  readonly name: string;
  /** True for one caller in the fleet, then false for at least `window`. `slot` is 0 (default) to 1023. */
  claim(id: Key, slot?: number): Promise<boolean>;
  /** Like `claim` for each, in order. If it rejects, the claims that it is known to have won are given back. */
  claimMany(events: readonly (Key | DedupEvent)[]): Promise<boolean[]>;
  /** Lets the event be claimed again. True if it had been claimed. */
  release(id: Key, slot?: number): Promise<boolean>;
}

export interface RunOptions {
  /** The request's data. A repeat whose data differs rejects with `FINGERPRINT_MISMATCH`. */
  fingerprint?: unknown;
  /** `false` rejects with `IN_FLIGHT` instead of waiting for a first call that still runs. */
  wait?: boolean;
}

export interface RunContext {
  /** Aborted if this run is found to have lost its key to another. */
  readonly signal: AbortSignal;
}

/** Runs work once per key, and gives repeats the first result. */
export interface Once<T = unknown> {
  readonly name: string;
  /** Work that throws frees the key. */
  run<R extends T = T>(key: Key, work: (context: RunContext) => R | PromiseLike<R>, options?: RunOptions): Promise<R>;
}

/** Counts for one name in this process. */
export interface DedupStats {
  /** Claims won, or runs started. */
  firsts: number;
  /** Claims lost, or calls that met an earlier run. */
  duplicates: number;
  /** Claims released, or keys freed by a throw. */
  released: number;
  /** Calls that could not be recorded, whether refused or let through. */
  unavailable: number;
}
