import { now } from '../../common/clock.js';
import { Deferred } from '../../common/deferred.js';
import { CachewallError } from '../../common/errors.js';
import type { WallServices } from '../../common/wall-services.js';
import { within } from '../../redis/deadline.js';
import type { RedisLink } from '../../redis/link.js';

const INTERVAL_MS = 250;
const CLOSE_WAITS_MS = 3000;
const MAX_BYTES = 64 * 2 ** 20;
const JOB_BYTES = 1024;

interface Terms {
  /** When the write stops being worth making, on the monotonic clock. */
  until: number;
  /** What the job keeps in memory. */
  bytes?: number;
  onEnd?: () => void;
}

/** Writes that could not reach Redis, tried again in the background within a bound on memory. */
export class Retries {
  readonly #services: WallServices;
  #nextRound: Deferred<void> | undefined;
  #timer: NodeJS.Timeout | undefined;
  #bytes = 0;
  #closed = false;

  constructor(link: RedisLink, services: WallServices) {
    this.#services = services;
    link.on('up', this.#startRound);
  }

  /** Whether a job of this size would leave half the room free, for the jobs that carry no data. */
  hasRoomFor(bytes: number): boolean {
    return this.#bytes + bytes <= MAX_BYTES / 2;
  }

  /** Resolves after the first try. `job` never rejects, and gives true when it need not be tried again. */
  async run(job: () => Promise<boolean>, terms: Terms): Promise<void> {
    if (now() >= terms.until || (await job())) return terms.onEnd?.();
    const repeating = this.#repeat(job, terms).finally(terms.onEnd);
    // Closing gives it a chance, but does not wait out an outage.
    void this.#services.tasks.track(within(CLOSE_WAITS_MS, repeating));
  }

  close(): void {
    this.#closed = true;
    this.#startRound();
  }

  async #repeat(job: () => Promise<boolean>, { until, bytes = 0 }: Terms): Promise<void> {
    this.#bytes += bytes + JOB_BYTES;
    try {
      const fits = this.#bytes <= MAX_BYTES;
      while (fits && !this.#closed) {
        await this.#round();
        if (now() >= until || (await job())) return;
      }
      const message = 'A dedup record never reached Redis, so a repeat may run again or be refused';
      this.#services.events.report(new CachewallError('UNAVAILABLE', message));
    } finally {
      this.#bytes -= bytes + JOB_BYTES;
    }
  }

  #round(): Promise<void> {
    if (!this.#nextRound) this.#timer = setTimeout(this.#startRound, INTERVAL_MS).unref();
    return (this.#nextRound ??= new Deferred()).promise;
  }

  readonly #startRound = (): void => {
    clearTimeout(this.#timer);
    this.#nextRound?.resolve();
    this.#nextRound = undefined;
  };
}
