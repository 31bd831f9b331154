import { now } from '../common/clock.js';
import type { Events } from '../common/events.js';
import type { Coherence } from './coherence.js';
import type { Eviction, Position } from './eviction.js';
import { EvictionHistory } from './history.js';

/** The coherence of an embedded wall: there is nobody else to tell. */
export class Solo implements Coherence {
  readonly history = new EvictionHistory();
  readonly inTouch = true;
  readonly position: Position = { epoch: 0, seq: 0 };
  readonly clockOffset = Date.now() - now();
  trustedUntil = Infinity;
  /** There is never anything to wait for. */
  readonly hasLapsed = false;
  readonly #events: Events;

  constructor(events: Events) {
    this.#events = events;
  }

  settle(): Promise<void> {
    return Promise.resolve();
  }

  async evict(evictions: readonly Eviction[], write?: () => Promise<void>): Promise<boolean> {
    this.history.apply(evictions);
    await write?.().catch((error: unknown) => this.#events.report(error));
    return true;
  }

  close(): void {
    this.trustedUntil = -Infinity;
    this.history.reset();
  }
}
