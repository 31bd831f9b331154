import { nextTick } from 'node:process';
import type { Writable } from 'node:stream';
import type { Redis } from 'ioredis';

/** Larger writes would keep Redis idle while they are prepared. */
const CALLS_PER_WRITE = 16;

/** Lets commands share a write to the socket, which costs more than a small command does. Only this class corks it. */
export class SocketWrites {
  #callsThisTick = 0;
  #corked: Writable | undefined;

  constructor(private readonly client: Redis) {}

  /** Call it before each command. The first of a tick goes at once, so that Redis works on it meanwhile. */
  share(): void {
    if (this.#callsThisTick === 0) nextTick(this.#endTick);
    if (this.#callsThisTick++ % CALLS_PER_WRITE !== 1) return;
    this.#flush();
    if (this.client.stream.writableCorked === 0) (this.#corked = this.client.stream).cork();
  }

  /** Sends the commands that a function makes in one write. */
  together<T>(send: () => T): T {
    const release = this.hold();
    try {
      return send();
    } finally {
      release();
    }
  }

  /** Keeps back all later commands, until the function that it gives is called. */
  hold(): () => void {
    const { stream } = this.client;
    this.#flush();
    stream.cork();
    return () => stream.uncork();
  }

  readonly #endTick = (): void => {
    this.#callsThisTick = 0;
    this.#flush();
  };

  #flush(): void {
    this.#corked?.uncork();
    this.#corked = undefined;
  }
}
