import type { Eviction } from '../coherence/eviction.js';
import { now } from '../common/clock.js';
import type { Entry } from './entry.js';
import type { CacheParts } from './parts.js';
import type { Place } from './space.js';
import type { Transactions } from './transactions.js';

/** Replaces and removes one cache's entries. */
export class WritePath {
  readonly #parts: CacheParts;
  readonly #transactions: Transactions;

  constructor(parts: CacheParts, transactions: Transactions) {
    this.#parts = parts;
    this.#transactions = transactions;
  }

  evict(id: string): Promise<boolean> {
    return this.#send(id, 'key', undefined);
  }

  set(place: Place, value: unknown, ttl: number | undefined): Promise<boolean> {
    const entry = this.#entryFor(place, value, this.#parts.coherence.history.tick, ttl);
    return this.#send(place.id, entry ? 'set' : 'key', entry);
  }

  /**
   * Stores the result of a database write that began at the tick. If another write of the key came in between, nobody
   * knows which reached the database last, so the key is evicted.
   */
  async put(place: Place, value: unknown, startedAt: number): Promise<boolean> {
    const { space, coherence } = this.#parts;
    const evictions = (): number => coherence.history.keyEvictionsSince(startedAt, space.segment, place.id);
    const entry = evictions() === 0 ? this.#entryFor(place, value, startedAt, undefined) : undefined;
    if (!entry) return this.evict(place.id);
    const confirmed = await this.#announce(place.id, 'put', entry);
    return confirmed && evictions() > 1 ? this.evict(place.id) : confirmed;
  }

  async #send(id: string, kind: 'key' | 'set', entry: Entry | undefined): Promise<boolean> {
    const { space, coherence } = this.#parts;
    const startedAt = coherence.history.tick;
    const confirmed = await this.#announce(id, kind, entry);
    // A put that was announced first cannot know of this write, yet may have landed after it.
    const wasRaced = confirmed && coherence.history.wasPutSince(startedAt, space.segment, id);
    return wasRaced ? this.#announce(id, 'key', undefined) : confirmed;
  }

  #announce(id: string, kind: 'key' | 'set' | 'put', entry: Entry | undefined): Promise<boolean> {
    const { space, store } = this.#parts;
    const eviction: Eviction = [kind, space.segment, id];
    return this.#transactions.evict([eviction], entry && (() => store.overwrite(id, entry)));
  }

  /** Undefined if the value is not to be stored. The old one must go all the same. */
  #entryFor(place: Place, value: unknown, checkedAt: number, ttl: number | undefined): Entry | undefined {
    if (this.#transactions.isInside) return undefined;
    try {
      const entry = this.#parts.space.entryFor(place, value, checkedAt, ttl);
      return entry.keptUntil > now() ? entry : undefined;
    } catch (error) {
      this.#parts.space.report('a value was not stored', error);
      return undefined;
    }
  }
}
