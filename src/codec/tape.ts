/**
 * A value laid flat, in the order of a depth-first walk. A primitive stands for itself. An object is a `Step`,
 * followed by what it holds. A tape is never changed or handed out, so it can be played any number of times.
 */
export type Tape = readonly Item[];
export type Item = Step | string | number | bigint | boolean | null | undefined;

/** Makes one object from the items that follow it. */
export interface Step {
  build(player: Player): unknown;
  /** Makes what was built safe to share. False if that cannot be done. */
  lock(built: object): boolean;
  /** Memory that the tape keeps alive through this step. */
  ownBytes(): number;
}

/** A step whose object exists before its contents do, so that they may refer back to it. */
export abstract class Container<T extends object = object> implements Step {
  abstract create(): T;
  abstract fill(target: T, player: Player): void;

  build(player: Player): T {
    const target = this.create();
    this.fill(target, player);
    return target;
  }

  lock(built: object): boolean {
    Object.freeze(built);
    return true;
  }

  ownBytes(): number {
    return 0;
  }
}

/** Marks an object that a later `REFERENCE` points to. */
export class Anchor implements Step {
  constructor(
    readonly id: number,
    readonly step: Step,
  ) {}

  build(player: Player): unknown {
    const anchors = (player.anchors ??= new Map<number, unknown>());
    const { step, id } = this;
    const target: unknown = step instanceof Container ? step.create() : step.build(player);
    anchors.set(id, target);
    if (step instanceof Container) step.fill(target, player);
    return target;
  }

  lock(built: object): boolean {
    return this.step.lock(built);
  }

  ownBytes(): number {
    return 40 + this.step.ownBytes();
  }
}

/** Plays a tape once. The tape may come from damaged bytes, so operands are checked as they are taken. */
export class Player {
  anchors: Map<number, unknown> | undefined = undefined;
  /** Whether everything built so far could be locked. */
  shareable = true;
  readonly #tape: Tape;
  #at = 0;
  #unclaimed: number;

  constructor(
    tape: Tape,
    public locking: boolean,
  ) {
    this.#tape = tape;
    this.#unclaimed = tape.length;
  }

  play(): unknown {
    const value = this.next();
    if (this.#at !== this.#tape.length) throw new RangeError('the value and its bytes end at different places');
    return value;
  }

  next(): unknown {
    const item = this.#tape[this.#at++];
    return typeof item !== 'object' || item === null ? item : this.#build(item);
  }

  number(): number {
    const item = this.#tape[this.#at++];
    if (typeof item !== 'number') throw new TypeError('a number is missing');
    return item;
  }

  text(): string {
    const item = this.#tape[this.#at++];
    if (typeof item !== 'string') throw new TypeError('a text is missing');
    return item;
  }

  /** How many members follow. All counts together cannot pass the tape's length, which bounds time and memory. */
  count(): number {
    const count = this.number();
    if (count >>> 0 !== count || (this.#unclaimed -= count) < 0) throw new RangeError('a count is impossible');
    return count;
  }

  #build(step: Step): unknown {
    const built = step.build(this);
    if (this.locking && !step.lock(built as object)) this.shareable = false;
    return built;
  }
}
