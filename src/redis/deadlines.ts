import { setImmediate } from 'node:timers';
import { ChurnMap } from '../common/churn-map.js';
import { now } from '../common/clock.js';

export interface Deadline {
  readonly at: number;
  readonly expire: () => void;
}

/** Deadlines of one length on one timer, which costs a call far less than a timer of its own. */
export class Deadlines {
  readonly #ms: number;
  readonly #running = new ChurnMap<Deadline, Deadline>();
  #isArmed = false;

  constructor(ms: number) {
    this.#ms = ms;
  }

  start(expire: () => void): Deadline {
    const deadline = { at: now() + this.#ms, expire };
    this.#running.set(deadline, deadline);
    if (!this.#isArmed) this.#arm(this.#ms);
    return deadline;
  }

  cancel(deadline: Deadline): void {
    this.#running.delete(deadline);
  }

  // The verdict waits one more turn of the event loop: if this process stalled, the reply is already in the socket.
  #arm(ms: number): void {
    this.#isArmed = true;
    setTimeout(() => setImmediate(this.#expireUpTo, now()), ms).unref();
  }

  readonly #expireUpTo = (time: number): void => {
    for (const deadline of this.#running.values()) {
      if (deadline.at > time) return this.#arm(Math.max(1, deadline.at - now()));
      this.#running.delete(deadline);
      deadline.expire();
    }
    this.#isArmed = false;
  };
}
