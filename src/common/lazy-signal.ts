/** What user work gets its `signal` from. Making one costs more than the rest of a call, and most work never asks. */
export class LazySignal {
  #controller: AbortController | undefined;

  get signal(): AbortSignal {
    return (this.#controller ??= new AbortController()).signal;
  }

  abort(reason: unknown): void {
    (this.#controller ??= new AbortController()).abort(reason);
  }
}
