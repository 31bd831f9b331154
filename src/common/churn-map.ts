const DELETES_PER_TABLE = 256;

/**
 * A Map for entries that come and go at once. V8 links each table that a Map outgrows to the next, so once one is in
 * the old generation, every value that passes through survives the young collections. A fresh Map breaks that chain.
 */
export class ChurnMap<K, V> {
  #map = new Map<K, V>();
  #deletes = 0;

  get size(): number {
    return this.#map.size;
  }

  get(key: K): V | undefined {
    return this.#map.get(key);
  }

  set(key: K, value: V): void {
    this.#map.set(key, value);
  }

  delete(key: K): void {
    this.#map.delete(key);
    if (++this.#deletes < DELETES_PER_TABLE + this.#map.size) return;
    this.#deletes = 0;
    this.#map = new Map(this.#map);
  }

  take(key: K): V | undefined {
    const value = this.#map.get(key);
    if (value !== undefined) this.delete(key);
    return value;
  }

  clear(): void {
    if (this.#map.size > 0) this.#map = new Map();
  }

  /** A snapshot, oldest first. */
  values(): V[] {
    return [...this.#map.values()];
  }
}
