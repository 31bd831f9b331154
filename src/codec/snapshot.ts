import { heapSize } from './heap-size.js';
import { TapePlayer } from './player.js';
import type { Tape } from './tape.js';

/** A value at rest, which nothing can change. */
export interface Snapshot<T> {
  /** An estimate of the memory that it keeps alive. */
  readonly heapBytes: number;
  /** True once every `read` is known to give the same frozen value. */
  readonly isShared?: boolean;
  /** A private copy or, when immutable, the deeply frozen value. */
  read(): T;
}

export class TapeSnapshot<T> implements Snapshot<T> {
  readonly tape: Tape;
  isShared = false;
  readonly #immutable: boolean;
  readonly #wideCharacters: number | undefined;
  #heapBytes = 0;
  /** A built value: for the next reader, or for all of them if `isShared`. */
  #built: T | undefined;

  constructor(tape: Tape, immutable: boolean, wideCharacters?: number) {
    this.#wideCharacters = wideCharacters;
    this.tape = tape;
    this.#immutable = immutable;
  }

  get heapBytes(): number {
    return (this.#heapBytes ||= heapSize(this.tape, this.#immutable, this.#wideCharacters));
  }

  read(): T {
    if (this.isShared) return this.#built as T;
    if (this.#built === undefined) this.prepare();
    const value = this.#built as T;
    if (!this.isShared) this.#built = undefined;
    return value;
  }

  /** Builds the value for the next read, which proves that the tape plays. */
  prepare(): this {
    const player = new TapePlayer(this.tape, this.#immutable);
    this.#built = player.play() as T;
    this.isShared = this.#immutable && player.shareable;
    return this;
  }
}
