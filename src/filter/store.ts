import type { Bits } from './bits.js';
import type { Geometry, IdHash } from './geometry.js';

export interface Layer extends Geometry {
  readonly id: string;
  /** On the fleet's clock. */
  readonly startedAt: number;
}

export interface BaseLayer extends Layer {
  readonly ids: number;
  /** As text, which Lua's JSON keeps exactly. A base from another epoch may lack ids. */
  readonly epoch: string;
}

/**
 * A filter is the union of layers: a `base` that holds the source's ids and never changes, and `added` layers, of which
 * the last takes new ids. A rebuild swaps the base and drops only old added layers, so it never races with an add.
 */
export interface Layout {
  readonly format: 1;
  readonly base?: BaseLayer;
  readonly added: readonly Layer[];
}

/** Where the fleet's copy of one filter lives. */
export interface FilterStore {
  /** Also keeps the filter from expiring. Undefined if it is missing, or any part of it is. */
  readLayout(): Promise<Layout | undefined>;
  /** False if the layout is no longer the expected one. */
  swapLayout(expected: Layout | undefined, next: Layout): Promise<boolean>;
  /** Without `bits`, an empty layer. */
  write(layer: Layer, bits?: Bits): Promise<void>;
  /** Undefined if it is missing. Shorter than a shard if the rest is zeros. */
  readShard(layer: Layer, index: number): Promise<Buffer | undefined>;
  discard(layer: Layer): Promise<void>;
  /** False only for ids that a whole filter of this epoch lacks. */
  mightHave(hashes: readonly IdHash[], epoch: string): Promise<boolean[]>;
}

export function layersOf({ base, added }: Layout): Layer[] {
  return base ? [base, ...added] : [...added];
}
