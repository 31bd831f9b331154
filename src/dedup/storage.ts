import type { DedupPolicy, OncePolicy } from './options.js';

/** Where ledgers keep their records: Redis, or this process. A store that cannot record rejects with `UNAVAILABLE`. */
export interface Storage {
  claims(name: string, policy: DedupPolicy): ClaimStore;
  runs(name: string, policy: OncePolicy): RunStore;
  /** Rejects if a store that was handed out is not safe to use. */
  ready(): Promise<void>;
  close(): void;
}

export interface ClaimStore {
  claim(id: string, slot: number): Promise<boolean>;
  release(id: string, slot: number): Promise<boolean>;
  /** Gives back, as soon as it can, a claim whose caller was told that it failed. */
  undo(id: string, slot: number): void;
}

/** One call's bid to run the work of a key. */
export interface Attempt {
  readonly id: string;
  readonly token: string;
  /** Empty if the caller gave none. */
  readonly fingerprint: string;
}

/** What an earlier call left under a key. `result` is missing if it could not be kept. */
export interface RunRecord {
  readonly state: 'running' | 'abandoned' | 'done';
  readonly fingerprint: string;
  readonly result?: Buffer;
}

export interface RunStore {
  /** Takes the key, or gives the record that stands in the way. `onLost` is called if another takes the key over. */
  begin(attempt: Attempt, onLost: () => void): Promise<RunRecord | undefined>;
  /** Never rejects: what cannot be recorded now is tried again. */
  complete(attempt: Attempt, result: Buffer | undefined): Promise<void>;
  /** Never rejects, like `complete`. */
  free(attempt: Attempt): Promise<void>;
  /** Resolves when a running key is worth asking for again. */
  changed(id: string): Promise<void>;
}
