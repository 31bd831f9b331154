import { isDeepStrictEqual } from 'node:util';
import { CachewallError } from './errors.js';

/** Things that a wall makes once per name. A name may be declared again, but only with the same settings. */
export class Declarations<T> {
  readonly #byName = new Map<string, { readonly made: T; readonly settings: unknown }>();

  get(name: string): T | undefined {
    return this.#byName.get(name)?.made;
  }

  entries(): [name: string, made: T][] {
    return Array.from(this.#byName, ([name, { made }]) => [name, made]);
  }

  /** `conflict` words the refusal of other settings. */
  declare(name: string, settings: unknown, make: () => T, conflict: (earlier: T) => string): T {
    const earlier = this.#byName.get(name);
    if (earlier && isDeepStrictEqual(earlier.settings, settings)) return earlier.made;
    if (earlier) throw new CachewallError('INVALID_OPTION', conflict(earlier.made));
    const made = make();
    this.#byName.set(name, { made, settings });
    return made;
  }
}
