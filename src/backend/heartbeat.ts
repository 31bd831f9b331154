import type { Fleet } from '../coherence/fleet.js';
import { isHubMessage, LEASE_MS } from '../coherence/hub.js';
import type { Channel } from '../redis/channel.js';
import type { RedisLink } from '../redis/link.js';

const BEAT_MS = LEASE_MS / 4;
/** Counted in beats, not time, so that a process that was paused does not blame its subscription. */
const SILENT_BEATS_BEFORE_RESUBSCRIBING = 6;
const FIRST_LEASE_WAIT_MS = 3000;

/** Keeps an instance in the fleet: subscribed, leased, and with nothing left to replay. */
export class Heartbeat {
  readonly #link: RedisLink;
  readonly #channel: Channel;
  readonly #fleet: Fleet;
  readonly #timer = setInterval(() => this.#beat(), BEAT_MS).unref();
  #silentBeats = 0;

  constructor(link: RedisLink, channel: Channel, fleet: Fleet) {
    this.#link = link;
    this.#channel = channel;
    this.#fleet = fleet;
    link.on('up', () => this.#beat());
    link.on('disturbed', () => {
      fleet.onDisturbed();
      channel.close();
    });
    link.on('mastersChanged', () => fleet.onMastersChanged());
    channel.on('subscribed', () => fleet.member.renew());
    channel.on('message', (message) => {
      this.#silentBeats = 0;
      if (isHubMessage(message)) fleet.member.receive(message);
    });
  }

  /** Resolves once leased, or once Redis has been found unreachable. */
  async joined(): Promise<void> {
    await this.#link.ready();
    if (!this.#link.isDown) await this.#fleet.member.awaitLease(FIRST_LEASE_WAIT_MS);
    if (this.#fleet.hasLapsed) await this.#fleet.settle();
  }

  stop(): void {
    clearInterval(this.#timer);
  }

  #beat(): void {
    if (!this.#link.isUp) return;
    void this.#fleet.replay();
    if (this.#channel.isOpen && ++this.#silentBeats < SILENT_BEATS_BEFORE_RESUBSCRIBING)
      return this.#fleet.member.renew();
    this.#silentBeats = 0;
    this.#channel.open();
  }
}
