import { ERROR_TYPES } from './kinds.js';
import type { Player, Step } from './tape.js';
import { hintOf } from './text.js';

/** How stored bytes name a type. The fingerprint is null for a built-in one. */
export type TypeLabel = readonly [name: string, fingerprint: string | null];

/** A step that stored bytes spell out, because it depends on the user's data. */
export interface Definition extends Step {
  /** JSON: the type's label, then for a shape its keys and those that are not enumerable. */
  readonly signature: string;
  /** A hash of the signature. */
  readonly hint: number;
}

/** Objects that consist of a prototype and properties. */
export class RecordType {
  constructor(
    readonly label: TypeLabel,
    readonly prototype: object | null,
    readonly isError: boolean,
  ) {}

  /** An object without properties. The class's constructor is not run. */
  create(): object {
    if (!this.isError) return this === PLAIN ? {} : (Object.create(this.prototype) as object);
    const error = new Error();
    delete error.stack;
    return Object.setPrototypeOf(error, this.prototype) as object;
  }
}

export const PLAIN: RecordType = new RecordType(['Object', null], Object.prototype, false);
export const BARE = new RecordType(['null', null], null, false);

export const BUILT_IN_TYPES: ReadonlyMap<string, RecordType> = new Map(
  [PLAIN, BARE, ...Array.from(ERROR_TYPES, ([name, type]) => new RecordType([name, null], type.prototype, true))].map(
    (type) => [type.label[0], type],
  ),
);

export interface Conversion {
  encode(instance: unknown): unknown;
  decode(data: unknown): unknown;
  immutable?: boolean | undefined;
}

/** A class that is stored as other data. On a tape it is followed by that data. */
export class ConvertedType implements Definition {
  readonly signature: string;
  readonly hint: number;

  constructor(
    readonly label: TypeLabel,
    readonly conversion: Conversion,
  ) {
    this.signature = JSON.stringify([label]);
    this.hint = hintOf(this.signature);
  }

  // The instance may keep and change its data, which is therefore locked only if the class is immutable.
  build(player: Player): unknown {
    const { locking, shareable } = player;
    player.locking &&= this.lock();
    const data = player.next();
    player.locking = locking;
    player.shareable = shareable;
    return this.conversion.decode(data);
  }

  lock(): boolean {
    return this.conversion.immutable === true;
  }

  ownBytes(): number {
    return 0;
  }
}

export type ObjectType = RecordType | ConvertedType;
