import { startDeadline } from '../redis/deadline.js';

/** Lets callers wait until something about the fleet is true. */
export class Conditions {
  readonly #checks = new Set<() => void>();

  /** Resolves true as soon as `holds` does after a `recheck`, or false after `ms`. */
  wait(holds: () => boolean, ms: number): Promise<boolean> {
    if (holds()) return Promise.resolve(true);
    return new Promise((resolve) => {
      const finish = (held: boolean): void => {
        cancel();
        this.#checks.delete(check);
        resolve(held);
      };
      const check = (): void => {
        if (holds()) finish(true);
      };
      const cancel = startDeadline(ms, () => finish(false));
      this.#checks.add(check);
    });
  }

  recheck(): void {
    for (const check of this.#checks) check();
  }
}
