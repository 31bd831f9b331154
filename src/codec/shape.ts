import { define } from './built-ins.js';
import type { Definition, RecordType } from './object-types.js';
import type { Player } from './player.js';
import { compile, type Compiled, inherits } from './shape-code.js';
import { Signature } from './signature.js';
import { Container } from './tape.js';

/** Objects with more keys than this carry them on the tape. */
export const MAX_SHAPE_KEYS = 128;

const USES_BEFORE_COMPILING = 100;
const TAPES_THAT_PAY = 16;

/** Limits how many shapes hold compiled code. */
export interface CodeBudget {
  admit(shape: Shape): void;
}

/**
 * Objects of one type with the same keys in the same order. On a tape it is followed by their values.
 * Without `keys` it is a dictionary, followed by a count, and each key and value.
 */
export class Shape extends Container implements Definition {
  /** Memory taken, with the signature and V8's own record of the layout, but without compiled code. */
  readonly bytes: number;
  readonly #budget: CodeBudget;
  #signature: Signature | undefined;
  #compiled: Compiled | undefined;
  #usesLeft: number;
  #payersLeft = TAPES_THAT_PAY;

  constructor(
    readonly type: RecordType,
    readonly keys: readonly string[] | null,
    /** The keys that are not enumerable. */
    readonly hidden: ReadonlySet<string> | null,
    budget: CodeBudget,
  ) {
    super();
    this.#budget = budget;
    this.bytes = (keys ?? []).reduce((sum, key) => sum + 100 + 3 * key.length, hidden ? 1000 : 700);
    const compilable = keys !== null && keys.length <= MAX_SHAPE_KEYS && !hidden && !type.isError;
    this.#usesLeft = compilable ? USES_BEFORE_COMPILING : Infinity;
  }

  get signature(): Signature {
    const { type, keys, hidden } = this;
    return (this.#signature ??= new Signature([type.label, keys, hidden && [...hidden]]));
  }

  create(): object {
    // Without a prototype V8 starts with a hash table, and no key can meet an inherited setter.
    return this.keys ? this.type.create() : (Object.create(null) as object);
  }

  override build(player: Player): object {
    return this.#compiled ? this.#compiled.build(player) : super.build(player);
  }

  fill(target: object, player: Player): void {
    if (this.#compiled) return this.#compiled.fill(target, player);
    const members = target as Record<string, unknown>;
    if (!this.keys) {
      for (let left = player.count(); left > 0; left--) members[player.key()] = player.next();
      return void Object.setPrototypeOf(target, this.type.prototype);
    }
    if (--this.#usesLeft === 0) this.#compile();
    for (const key of this.keys) {
      if (this.hidden || inherits(this.type, key)) define(target, key, player.next(), !this.hidden?.has(key));
      else members[key] = player.next();
    }
  }

  /** A rare shape is charged to the tapes that use it. A common one costs each of them next to nothing. */
  override ownBytes(): number {
    if (this.#payersLeft === 0) return 0;
    this.#payersLeft--;
    return this.bytes;
  }

  /** Compiling again takes far more uses, so that too many busy shapes do not take turns at it. */
  dropCode(): void {
    this.#compiled = undefined;
    this.#usesLeft = 100 * USES_BEFORE_COMPILING;
  }

  #compile(): void {
    this.#compiled = compile(this.type, this.keys!);
    if (this.#compiled) this.#budget.admit(this);
  }
}
