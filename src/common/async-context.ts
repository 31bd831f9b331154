import { AsyncLocalStorage } from 'node:async_hooks';
import { setTimeout } from 'node:timers';

const IDLE_MS = 100;

/** An AsyncLocalStorage that rests while no work needs it: before Node 24, one in use slows every promise. */
export class AsyncContext<T> {
  readonly #storage = new AsyncLocalStorage<T>();
  #users = 0;
  #idleCheck: NodeJS.Timeout | undefined;

  get current(): T | undefined {
    return this.#users > 0 ? this.#storage.getStore() : undefined;
  }

  /** Values last only between an `open` and its `close`. */
  open(): void {
    this.#users++;
  }

  run<R>(value: T, work: () => R): R {
    return this.#storage.run(value, work);
  }

  close(): void {
    this.#users--;
    if (!this.#idleCheck) this.#idleCheck = setTimeout(this.#restIfIdle, IDLE_MS).unref();
  }

  readonly #restIfIdle = (): void => {
    this.#idleCheck = undefined;
    if (this.#users === 0) this.#storage.disable();
  };
}
