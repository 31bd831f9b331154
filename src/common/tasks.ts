import { Deferred } from './deferred.js';
import { CachewallError } from './errors.js';

/** Counts a wall's running work, so that closing can wait for it. */
export class Tasks {
  closed = false;
  #running = 0;
  #idle: Deferred<void> | undefined;

  track<T>(work: Promise<T>): Promise<T> {
    this.#running++;
    work.then(this.#finish, this.#finish);
    return work;
  }

  assertOpen(): void {
    if (this.closed) throw new CachewallError('CLOSED', 'This Cachewall has been closed');
  }

  /** Waits until nothing runs, then refuses new work. Running work may start more until then. */
  async drain(): Promise<void> {
    while (this.#running > 0) await (this.#idle ??= new Deferred()).promise;
    this.closed = true;
  }

  readonly #finish = (): void => {
    if (--this.#running > 0) return;
    this.#idle?.resolve();
    this.#idle = undefined;
  };
}
