import { define } from './built-ins.js';
import { type Definition, PLAIN, type RecordType } from './object-types.js';
import { Container, type Player } from './tape.js';
import { hintOf } from './text.js';

/** Objects with more keys than this carry them on the tape. */
export const MAX_SHAPE_KEYS = 128;

const USES_BEFORE_COMPILING = 100;
const TAPES_THAT_PAY = 16;

interface Compiled {
  build(player: Player): object;
  fill(target: object, player: Player): void;
}

/** Limits how many shapes hold compiled code. */
export interface CodeBudget {
  admit(shape: Shape): void;
}

/**
 * Objects of one type with the same keys in the same order. On a tape it is followed by their values.
 * Without `keys` it is a dictionary, followed by a count, and each key and value.
 */
export class Shape extends Container implements Definition {
  /** Memory taken, without compiled code. */
  readonly bytes: number;
  readonly #budget: CodeBudget;
  #signature: string | undefined;
  #hint: number | undefined;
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
    this.bytes = (keys ?? []).reduce((sum, key) => sum + 40 + 2 * key.length, hidden ? 500 : 200);
    const compilable = keys !== null && keys.length <= MAX_SHAPE_KEYS && !hidden && !type.isError;
    this.#usesLeft = compilable ? USES_BEFORE_COMPILING : Infinity;
  }

  get signature(): string {
    return (this.#signature ??= JSON.stringify([
      this.type.label,
      this.keys,
      ...(this.hidden ? [[...this.hidden]] : []),
    ]));
  }

  get hint(): number {
    return (this.#hint ??= hintOf(this.signature));
  }

  create(): object {
    return this.type.create();
  }

  override build(player: Player): object {
    return this.#compiled ? this.#compiled.build(player) : super.build(player);
  }

  fill(target: object, player: Player): void {
    if (this.#compiled) return this.#compiled.fill(target, player);
    if (--this.#usesLeft === 0) this.#compile();
    if (this.keys) for (const key of this.keys) this.#put(target, key, player.next());
    else for (let left = player.count(); left > 0; left--) this.#put(target, this.#key(player), player.next());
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

  #key(player: Player): string | number {
    const key = player.next();
    if (typeof key !== 'string' && typeof key !== 'number') throw new TypeError('a key is missing');
    return key;
  }

  #put(target: object, key: string | number, value: unknown): void {
    if (this.hidden || this.#inherits(key)) define(target, `${key}`, value, !this.hidden?.has(`${key}`));
    else (target as Record<string, unknown>)[key] = value;
  }

  // Assigning such a key could run a setter, `__proto__` above all.
  #inherits(key: string | number): boolean {
    return this.type.prototype !== null && key in this.type.prototype;
  }

  // Code that names its keys builds an object many times as fast as a loop. Keys enter it only as JSON strings.
  #compile(): void {
    const keys = this.keys!.map((key) => ({ text: JSON.stringify(key), inherited: this.#inherits(key) }));
    const statements = (target: string): string =>
      keys
        .map(({ text, inherited }) =>
          inherited ? `define(${target}, ${text}, player.next());` : `${target}[${text}] = player.next();`,
        )
        .join('');
    const literal = keys.map(({ text, inherited }) => `${inherited ? `[${text}]` : text}: player.next()`).join();
    const source = `'use strict';
      function Instance(player) { ${statements('this')} }
      Instance.prototype = prototype;
      return {
        build(player) { return ${this.type === PLAIN ? `{ ${literal} }` : this.type.prototype ? 'new Instance(player)' : 'this.fill(Object.create(null), player)'}; },
        fill(target, player) { ${statements('target')} return target; },
      };`;
    try {
      // eslint-disable-next-line @typescript-eslint/no-implied-eval
      const factory = new Function('prototype', 'define', source) as (...parts: unknown[]) => Compiled;
      this.#compiled = factory(this.type.prototype, define);
      this.#budget.admit(this);
    } catch {
      // Under --disallow-code-generation-from-strings the loop stays in use.
    }
  }
}
