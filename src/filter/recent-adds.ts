import { now } from '../common/clock.js';
import type { IdHash } from './geometry.js';

/** An id stays in the filter at least this long after it is added, even if a lagging source does not yield it. */
export const GRACE_MS = 5 * 60_000;

const KEPT = 16_384;

/** The newest ids that this instance has seen added, in a ring. */
export class RecentAdds {
  /** How many have ever been added. */
  count = 0;
  readonly #ring: { hash: IdHash; at: number }[] = [];

  push(hash: IdHash): void {
    this.#ring[this.count++ % KEPT] = { hash, at: now() };
  }

  /** Those added since `count` had the given value, or undefined if some have been forgotten. */
  since(count: number): IdHash[] | undefined {
    if (this.count - count > KEPT) return undefined;
    return Array.from({ length: this.count - count }, (_, at) => this.#ring[(count + at) % KEPT]!.hash);
  }

  withinGrace(): IdHash[] {
    const oldest = now() - GRACE_MS;
    return this.#ring.filter(({ at }) => at >= oldest).map(({ hash }) => hash);
  }
}
