import { setImmediate } from 'node:timers';
import { ChurnMap } from '../common/churn-map.js';
import { now } from '../common/clock.js';

/** How many lengths a call may wait in all behind a backlog. */
const MOST_LENGTHS = 20;

export interface Deadline {
  readonly startedAt: number;
  readonly expire: () => void;
}

/**
 * Deadlines of one length on one timer, which costs a call far less than a timer of its own.
 * While calls that have waited long keep being answered, Redis is working through a burst of ours. That is no outage,
 * so the calls behind them count from the last such answer.
 */
export class Deadlines {
  readonly #ms: number;
  readonly #running = new ChurnMap<Deadline, Deadline>();
  #backlogMovedAt = -Infinity;
  #isArmed = false;

  constructor(ms: number) {
    this.#ms = ms;
  }

  start(expire: () => void): Deadline {
    const deadline = { startedAt: now(), expire };
    this.#running.set(deadline, deadline);
    if (!this.#isArmed) this.#arm(this.#ms);
    return deadline;
  }

  answered(deadline: Deadline): void {
    if (!this.#running.get(deadline)) return;
    this.#running.delete(deadline);
    const time = now();
    if (time - deadline.startedAt > this.#ms / 2) this.#backlogMovedAt = time;
  }

  // The verdict waits one more turn of the event loop: if this process stalled, the reply is already in the socket.
  #arm(ms: number): void {
    this.#isArmed = true;
    setTimeout(() => setImmediate(this.#expireUpTo, now()), ms).unref();
  }

  readonly #expireUpTo = (time: number): void => {
    for (const deadline of this.#running.values()) {
      const { startedAt } = deadline;
      const endsAt = Math.min(
        Math.max(startedAt, this.#backlogMovedAt) + this.#ms,
        startedAt + MOST_LENGTHS * this.#ms,
      );
      if (endsAt > time) return this.#arm(Math.max(1, endsAt - now()));
      this.#running.delete(deadline);
      deadline.expire();
    }
    this.#isArmed = false;
  };
}
