/** A result that belongs to the call that loaded it. */
export class Uncached<T> {
  readonly value: T;

  constructor(value: T) {
    this.value = value;
  }
}

/** Return this from a loader for a value that must be neither stored nor handed to callers who waited on the load. */
export function uncached<T>(value: T): Uncached<T> {
  return new Uncached(value);
}

/** An absent result that keeps a reason, such as the body of a 404. Reads get the reason through `ReadOptions.absent`. */
export class Absence {
  readonly reason: unknown;

  constructor(reason: unknown) {
    this.reason = reason;
  }
}

export type Loaded<T> = T | null | undefined | Uncached<T | null | undefined> | Absence;
