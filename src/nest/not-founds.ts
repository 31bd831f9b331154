import { NotFoundException } from '@nestjs/common';

/** A `NotFoundException` as data. Version 1 of this form has the key `notFound`. */
export interface NotFoundRecord {
  /** The name of its class. */
  readonly notFound: string;
  readonly fields: object;
}

/** Turns 404s into data and back. Subclasses are kept, since exception filters choose by them. */
export class NotFounds {
  readonly #prototypes = new Map<string, object>([[NotFoundException.name, NotFoundException.prototype]]);

  /** Undefined for other errors, and for a class whose name another has taken. */
  record(error: unknown): NotFoundRecord | undefined {
    if (!(error instanceof NotFoundException)) return undefined;
    const { name } = error.constructor;
    const prototype = Object.getPrototypeOf(error) as object;
    if (!this.#prototypes.has(name)) this.#prototypes.set(name, prototype);
    if (this.#prototypes.get(name) !== prototype) return undefined;
    // The cause is some driver's error, which belongs to one call.
    const fields = Object.entries(error).filter(([field]) => field !== 'cause' && field !== 'options');
    return { notFound: name, fields: { ...Object.fromEntries(fields), message: error.message } };
  }

  /** Undefined if this process has not met the class. */
  revive({ notFound, fields }: NotFoundRecord): NotFoundException | undefined {
    const prototype = this.#prototypes.get(notFound);
    if (!prototype) return undefined;
    return Object.assign(Object.setPrototypeOf(new NotFoundException(), prototype) as NotFoundException, fields);
  }
}
