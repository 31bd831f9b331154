import type { Player } from './player.js';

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
