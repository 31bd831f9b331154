import { Deferred } from './deferred.js';
import { CachewallError } from './errors.js';

class Cohort {
  #running = 0;
  #idle: Deferred<void> | undefined;

  add(work: Promise<unknown>): void {
    this.#running++;
    work.then(this.#finish, this.#finish);
  }

  async finished(): Promise<void> {
    while (this.#running > 0) await (this.#idle = new Deferred()).promise;
  }

  readonly #finish = (): void => {
    if (--this.#running === 0) this.#idle?.resolve();
  };
}

/** Counts a wall's running work, so that closing can wait for it. */
export class Tasks {
  closed = false;
  #cohort = new Cohort();

  track<T>(work: Promise<T>): Promise<T> {
    this.#cohort.add(work);
    return work;
  }

  assertOpen(): void {
    if (this.closed) throw new CachewallError('CLOSED', 'This Cachewall has been closed');
  }

  /** Work that was running may still call the wall while it finishes; steady new traffic cannot hold it open. */
  async drain(): Promise<void> {
    const earlier = this.#cohort;
    this.#cohort = new Cohort();
    await earlier.finished();
    this.closed = true;
    await this.#cohort.finished();
  }
}
