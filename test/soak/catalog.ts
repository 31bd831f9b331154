import type { Cachewall } from '../../src/index.js';
import { range } from '../support/range.js';
import { clock, type Provenance } from './history.js';
import type { Recorder } from './recorder.js';

export const CATALOG_KEYS = 200;
const READS_AT_ONCE = 20;

/** Entries that outlive the run and that nobody evicts, so that every load after the first needs a reason. */
export class Catalog {
  readonly #cache;
  readonly #recorder: Recorder;
  readonly #instance: string;

  constructor(wall: Cachewall, recorder: Recorder, instance: string) {
    // Not in memory, which would hide what Redis has lost.
    this.#cache = wall.cache<Provenance>('catalog', { ttl: '30d', local: false, settleTime: 0 });
    this.#recorder = recorder;
    this.#instance = instance;
  }

  read(key: number): Promise<void> {
    return this.#recorder.readCatalog(key, (onLoad) =>
      this.#cache.getOrLoad(key, () => (onLoad(), { by: this.#instance, at: clock() })),
    );
  }

  clear(): Promise<boolean> {
    return this.#cache.clear();
  }

  /** Reads every entry. */
  async sweep(): Promise<void> {
    for (let from = 0; from < CATALOG_KEYS; from += READS_AT_ONCE) {
      await Promise.all(range(READS_AT_ONCE).map((at) => this.read(from + at)));
    }
  }
}
