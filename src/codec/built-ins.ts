import { LOCKED_DATE, LOCKED_MAP, LOCKED_SET } from './locked.js';
import type { Player } from './player.js';
import { Container, type Step } from './tape.js';

/** Adds an own property, whatever setter or read-only property of that name the target inherits. */
export function define(target: object, key: string | number, value: unknown, enumerable = true): void {
  Object.defineProperty(target, key, { value, enumerable, writable: true, configurable: true });
}

function lockAs(prototype: object, built: object): boolean {
  Object.freeze(Object.setPrototypeOf(built, prototype));
  return true;
}

/** Followed by a count and the elements. */
class ArrayStep extends Container<unknown[]> {
  create(): unknown[] {
    return [];
  }

  fill(target: unknown[], player: Player): void {
    for (let left = player.count(); left > 0; left--) target.push(player.next());
  }

  override build(player: Player): unknown[] {
    const length = player.count();
    const array = new Array<unknown>(length);
    for (let index = 0; index < length; index++) array[index] = player.next();
    return array;
  }
}

/** An array with holes or named properties. Followed by its length, a count, and each key and value. */
class SparseArrayStep extends Container<unknown[]> {
  create(): unknown[] {
    // Shrinking from the greatest length keeps V8 from allocating the holes.
    return new Array<unknown>(2 ** 32 - 1);
  }

  fill(target: unknown[], player: Player): void {
    target.length = player.number();
    for (let left = player.count(); left > 0; left--) define(target, player.key(), player.next());
  }
}

/** Followed by a count, and each key and value. */
class MapStep extends Container<Map<unknown, unknown>> {
  create(): Map<unknown, unknown> {
    return new Map();
  }

  fill(target: Map<unknown, unknown>, player: Player): void {
    for (let left = player.count(); left > 0; left--) target.set(player.next(), player.next());
  }

  override lock(built: object): boolean {
    return lockAs(LOCKED_MAP, built);
  }
}

/** Followed by a count and the members. */
class SetStep extends Container<Set<unknown>> {
  create(): Set<unknown> {
    return new Set();
  }

  fill(target: Set<unknown>, player: Player): void {
    for (let left = player.count(); left > 0; left--) target.add(player.next());
  }

  override lock(built: object): boolean {
    return lockAs(LOCKED_SET, built);
  }
}

export const ARRAY: Step = new ArrayStep();
export const SPARSE_ARRAY: Step = new SparseArrayStep();
export const MAP: Step = new MapStep();
export const SET: Step = new SetStep();

/** Followed by its time. */
export const DATE: Step = {
  build: (player) => new Date(player.number()),
  lock: (built) => lockAs(LOCKED_DATE, built),
  ownBytes: () => 0,
};

/** Followed by its source, flags and `lastIndex`. Matching writes to a RegExp, so it is never shared. */
export const REGEXP: Step = {
  build: (player) => Object.assign(new RegExp(player.text(), player.text()), { lastIndex: player.number() }),
  lock: () => false,
  ownBytes: () => 0,
};

/** Followed by the id of an `Anchor`, which also does the locking. */
export const REFERENCE: Step = {
  build(player) {
    const target = player.anchors?.get(player.number());
    if (target === undefined) throw new RangeError('a reference points nowhere');
    return target;
  },
  lock: () => true,
  ownBytes: () => 0,
};
