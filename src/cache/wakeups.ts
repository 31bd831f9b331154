import type { Channel, Message } from '../redis/channel.js';
import type { Ending } from './store.js';

/** A holder that dies wakes nobody, so waiters also look again by themselves, at slightly different times. */
const LOOK_AGAIN_MS = 150;

/** Tells the instances that wait for a key's lock how its holder's turn ended. */
export class Wakeups {
  readonly #channel: Channel;
  readonly #waiters = new Map<string, Set<(ending?: Ending) => void>>();

  constructor(channel: Channel) {
    this.#channel = channel;
    channel.on('message', (message) => this.#receive(message));
  }

  wait(key: string): Promise<Ending | undefined> {
    return new Promise((resolve) => {
      const waiters = this.#waiters.get(key) ?? new Set();
      const wake = (ending?: Ending): void => {
        clearTimeout(timer);
        waiters.delete(wake);
        if (waiters.size === 0) this.#waiters.delete(key);
        resolve(ending);
      };
      const timer = setTimeout(wake, LOOK_AGAIN_MS * (1 + Math.random() / 2));
      this.#waiters.set(key, waiters.add(wake));
    });
  }

  announce(key: string, ending: Ending): Promise<unknown> {
    return this.#channel.send(this.#channel.everyone, ['ended', key, ending]);
  }

  #receive([kind, key, ending]: Message): void {
    if (kind === 'ended') this.#waiters.get(key as string)?.forEach((wake) => wake(ending as Ending));
  }
}
