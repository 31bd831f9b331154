import { withoutTenant } from '../common/keys.js';
import type { EvictionHistory } from '../coherence/history.js';
import { Bits } from './bits.js';
import { hashId, type IdHash } from './geometry.js';
import { type FilterStore, type Layer, layersOf, type Layout } from './store.js';

/** The filter of an embedded wall. */
export class MemoryFilterStore implements FilterStore {
  readonly #layers = new Map<string, Bits>();
  #layout: Layout | undefined;

  constructor(cache: string, history: EvictionHistory) {
    history.listen(
      { onIdAdmitted: (id) => this.#bitsOf(this.#layout?.added.at(-1))?.add(hashId(withoutTenant(id))) },
      cache,
    );
  }

  readLayout(): Promise<Layout | undefined> {
    return Promise.resolve(this.#layout);
  }

  swapLayout(expected: Layout | undefined, next: Layout): Promise<boolean> {
    const unchanged = this.#layout === expected;
    if (unchanged) this.#layout = next;
    return Promise.resolve(unchanged);
  }

  write(layer: Layer, bits = new Bits(layer)): Promise<void> {
    this.#layers.set(layer.id, bits);
    return Promise.resolve();
  }

  readShard(layer: Layer, index: number): Promise<Buffer | undefined> {
    return Promise.resolve(this.#bitsOf(layer)?.shard(index));
  }

  discard(layer: Layer): Promise<void> {
    this.#layers.delete(layer.id);
    return Promise.resolve();
  }

  mightHave(hashes: readonly IdHash[]): Promise<boolean[]> {
    const layers = this.#layout?.base && layersOf(this.#layout).map((layer) => this.#bitsOf(layer)!);
    return Promise.resolve(hashes.map((hash) => layers?.some((bits) => bits.has(hash)) ?? true));
  }

  #bitsOf(layer: Layer | undefined): Bits | undefined {
    return layer && this.#layers.get(layer.id);
  }
}
