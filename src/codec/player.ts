import type { Item, Step, Tape } from './tape.js';

/** Builds one value from items. They may come from damaged bytes, so operands are checked as they are taken. */
export abstract class Player {
  anchors: Map<number, unknown> | undefined = undefined;
  /** Whether everything built so far could be locked. */
  shareable = true;
  #claimed = 0;

  constructor(
    protected readonly length: number,
    public locking: boolean,
  ) {}

  /** The next value: `expand(take())`. Each player has its own copy, in which V8 can inline both. */
  abstract next(): unknown;
  protected abstract take(): Item;
  protected abstract isAtEnd(): boolean;

  play(): unknown {
    const value = this.next();
    this.finish();
    return value;
  }

  number(): number {
    const item = this.take();
    if (typeof item !== 'number') throw new TypeError('a number is missing');
    return item;
  }

  text(): string {
    const item = this.take();
    if (typeof item !== 'string') throw new TypeError('a text is missing');
    return item;
  }

  key(): string | number {
    const item = this.take();
    if (typeof item !== 'string' && typeof item !== 'number') throw new TypeError('a key is missing');
    return item;
  }

  /** How many members follow. All counts together cannot pass the number of items, which bounds time and memory. */
  count(): number {
    const count = this.number();
    if (count >>> 0 !== count || (this.#claimed += count) > this.length) throw new RangeError('a count is impossible');
    return count;
  }

  protected expand(item: Item): unknown {
    return typeof item !== 'object' || item === null ? item : this.#build(item);
  }

  protected finish(): void {
    if (!this.isAtEnd()) throw new RangeError('the value and its bytes end at different places');
  }

  #build(step: Step): unknown {
    const built = step.build(this);
    if (this.locking && !step.lock(built as object)) this.shareable = false;
    return built;
  }
}

export class TapePlayer extends Player {
  readonly #tape: Tape;
  #at = 0;

  constructor(tape: Tape, locking: boolean) {
    super(tape.length, locking);
    this.#tape = tape;
  }

  next(): unknown {
    return this.expand(this.#tape[this.#at++]);
  }

  protected take(): Item {
    return this.#tape[this.#at++];
  }

  protected isAtEnd(): boolean {
    return this.#at === this.length;
  }
}
