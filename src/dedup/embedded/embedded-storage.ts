import { CachewallError, quote } from '../../common/errors.js';
import type { Events } from '../../common/events.js';
import type { DedupPolicy, OncePolicy } from '../options.js';
import { recordDigest, SLOTS_PER_PAGE } from '../record-digest.js';
import type { Attempt, ClaimStore, RunRecord, RunStore, Storage } from '../storage.js';
import { Budget } from './budget.js';
import { ExpiringRecords } from './expiring-records.js';

// What a record takes on the heap, with its key and its place in a Map.
const CLAIM_BYTES = 200;
const RUN_BYTES = 600;

/** Ledgers in this process's memory. When it is full they refuse new keys, rather than forget old ones. */
export class EmbeddedStorage implements Storage {
  readonly #budget: Budget;
  readonly #events: Events;

  constructor(bytes: number, events: Events) {
    this.#budget = new Budget(bytes);
    this.#events = events;
  }

  claims(name: string, { window }: DedupPolicy): ClaimStore {
    return new EmbeddedClaims(this.#budget, window, () => this.#full(name));
  }

  runs(name: string, { window }: OncePolicy): RunStore {
    return new EmbeddedRuns(this.#budget, window, () => this.#full(name), this.#events);
  }

  ready(): Promise<void> {
    return Promise.resolve();
  }

  close(): void {}

  #full(name: string): CachewallError {
    return new CachewallError(
      'UNAVAILABLE',
      `The embedded ledgers are full (${this.#budget.bytes} bytes), so ${quote(name)} can record no more. ` +
        'Shorten the window, allow more memory, or use Redis',
    );
  }
}

class EmbeddedClaims implements ClaimStore {
  readonly #pages: ExpiringRecords<bigint>;
  readonly #budget: Budget;
  readonly #full: () => CachewallError;

  constructor(budget: Budget, window: number, full: () => CachewallError) {
    this.#pages = new ExpiringRecords(budget, window);
    this.#budget = budget;
    this.#full = full;
  }

  claim(id: string, slot: number): Promise<boolean> {
    const digest = recordDigest(id, slot);
    const page = this.#pages.get(digest);
    if (page) {
      if (page.value & bitOf(slot)) return Promise.resolve(false);
      page.value |= bitOf(slot);
      this.#pages.renew(digest);
    } else {
      this.#pages.delete(digest);
      if (!this.#budget.take(CLAIM_BYTES)) return Promise.reject(this.#full());
      this.#pages.set(digest, bitOf(slot), CLAIM_BYTES);
    }
    return Promise.resolve(true);
  }

  release(id: string, slot: number): Promise<boolean> {
    const digest = recordDigest(id, slot);
    const page = this.#pages.get(digest);
    if (!page || !(page.value & bitOf(slot))) return Promise.resolve(false);
    page.value ^= bitOf(slot);
    if (!page.value) this.#pages.delete(digest);
    return Promise.resolve(true);
  }

  undo(id: string, slot: number): void {
    void this.release(id, slot);
  }
}

/** An owner cannot die without its store, so there are no leases. */
class EmbeddedRuns implements RunStore {
  readonly #running = new Map<string, Attempt>();
  readonly #done: ExpiringRecords<RunRecord>;
  readonly #budget: Budget;
  readonly #full: () => CachewallError;
  readonly #events: Events;

  constructor(budget: Budget, window: number, full: () => CachewallError, events: Events) {
    this.#done = new ExpiringRecords(budget, window);
    this.#budget = budget;
    this.#full = full;
    this.#events = events;
  }

  begin(attempt: Attempt): Promise<RunRecord | undefined> {
    const owner = this.#running.get(attempt.id);
    if (owner) return Promise.resolve({ state: 'running', fingerprint: owner.fingerprint });
    const done = this.#done.get(recordDigest(attempt.id));
    if (done) return Promise.resolve(done.value);
    // Taken now, so that there is room to say "done" whatever happens meanwhile.
    if (!this.#budget.take(RUN_BYTES)) return Promise.reject(this.#full());
    this.#running.set(attempt.id, attempt);
    return Promise.resolve(undefined);
  }

  complete(attempt: Attempt, given: Buffer | undefined): Promise<void> {
    if (this.#end(attempt) || this.#budget.take(RUN_BYTES)) {
      const result = given && this.#budget.take(given.length) ? given : undefined;
      if (result !== given) this.#events.report(this.#full());
      const record: RunRecord = { state: 'done', fingerprint: attempt.fingerprint, result };
      this.#done.set(recordDigest(attempt.id), record, RUN_BYTES + (result?.length ?? 0));
    }
    return Promise.resolve();
  }

  free(attempt: Attempt): Promise<void> {
    if (this.#end(attempt)) this.#budget.giveBack(RUN_BYTES);
    return Promise.resolve();
  }

  // The ledger itself wakes the waiters of a run in this process.
  changed(): Promise<void> {
    return Promise.resolve();
  }

  #end(attempt: Attempt): boolean {
    return this.#running.get(attempt.id) === attempt && this.#running.delete(attempt.id);
  }
}

function bitOf(slot: number): bigint {
  return 1n << BigInt(slot % SLOTS_PER_PAGE);
}
