import { bytesOf, type Geometry, type IdHash } from './geometry.js';

/** A bloom filter in memory, with the bit order of Redis's SETBIT. The Lua in redis-store.ts probes the same bits. */
export class Bits {
  readonly geometry: Geometry;
  readonly #bytes: Buffer;

  constructor(geometry: Geometry) {
    this.geometry = geometry;
    this.#bytes = Buffer.alloc(bytesOf(geometry));
  }

  add(hash: IdHash): void {
    this.#probe(hash, true);
  }

  has(hash: IdHash): boolean {
    return this.#probe(hash, false);
  }

  shard(index: number): Buffer {
    const size = this.geometry.bits / 8;
    return this.#bytes.subarray(index * size, (index + 1) * size);
  }

  mergeShard(index: number, bytes: Buffer): void {
    const shard = this.shard(index);
    for (let at = 0; at < bytes.length; at++) shard[at]! |= bytes[at]!;
  }

  /** Enhanced double hashing. */
  #probe(hash: IdHash, setting: boolean): boolean {
    const { shards, bits, hashes } = this.geometry;
    const start = (hash[0] % shards) * (bits >> 3);
    let bit = hash[1] % bits;
    let step = hash[2] % bits;
    for (let round = 1; round <= hashes; round++) {
      const at = start + (bit >> 3);
      const mask = 0x80 >> (bit & 7);
      if (setting) this.#bytes[at]! |= mask;
      else if ((this.#bytes[at]! & mask) === 0) return false;
      bit = (bit + step) % bits;
      step += round;
    }
    return true;
  }
}
