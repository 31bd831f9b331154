import { setImmediate } from 'node:timers';
import { now } from '../common/clock.js';
import { ignore } from '../common/deferred.js';
import type { Events } from '../common/events.js';
import type { Channel } from '../redis/channel.js';
import type { RedisLink } from '../redis/link.js';
import type { RedisArgument } from '../redis/script.js';
import type { Eviction, Position } from './eviction.js';
import type { Hub, Receipt } from './hub.js';
import { hubKey, markerKey } from './hub-keys.js';
import { PUBLISH, RENEW } from './hub-scripts.js';

/** The hub as one small Redis hash and a pub/sub channel. */
export class RedisHub implements Hub {
  readonly instance: string;
  readonly #link: RedisLink;
  readonly #channel: Channel;
  readonly #events: Events;
  readonly #key: string;
  readonly #owed = new Map<string, Position>();

  constructor(link: RedisLink, channel: Channel, events: Events) {
    this.instance = channel.instance;
    this.#link = link;
    this.#channel = channel;
    this.#events = events;
    this.#key = hubKey(link.prefix);
  }

  renew(heard: Position, askedAt: number): void {
    const servers = this.#link.servers.flatMap(({ id, startedBy }) => [id, Math.floor(now() - startedBy)]);
    const args = [...this.#opening(heard), this.#channel.channelOf(this.instance), askedAt, ...servers];
    this.#link.run(RENEW, [this.#key], args).catch((error: unknown) => this.#link.isDown || this.#events.report(error));
  }

  probe(): void {
    void this.#channel.send(this.#channel.channelOf(this.instance), ['echo']);
  }

  async publish(heard: Position, evictions: readonly Eviction[]): Promise<Receipt> {
    const markers = evictions.flatMap(([kind, group]) => (kind === 'group' ? markerKey(this.#link.prefix, group) : []));
    const voidsAll = Number(evictions.some(([kind]) => kind === 'all'));
    const [epoch, seq, holders, unknownLeasesMs] = await this.#link.run<[number, number, [string, number][], number]>(
      PUBLISH,
      [this.#key, ...markers],
      [...this.#opening(heard), this.#channel.everyone, JSON.stringify(evictions), voidsAll],
    );
    return { epoch, seq, holders, unknownLeasesMs };
  }

  /** One message per writer and tick: a position covers all before it. */
  acknowledge(writer: string, heard: Position): void {
    if (this.#owed.size === 0) setImmediate(() => this.#sendAcknowledgements());
    this.#owed.set(writer, heard);
  }

  leave(): Promise<unknown> {
    return Promise.all([
      this.#link.call((client) => client.hdel(this.#key, `@${this.instance}`)).catch(ignore),
      this.#channel.send(this.#channel.everyone, ['left', this.instance]),
    ]);
  }

  /** The arguments that both scripts start with. */
  #opening({ epoch, seq }: Position): RedisArgument[] {
    return [epoch, seq, this.instance, Number(this.#link.servers.length > 0)];
  }

  #sendAcknowledgements(): void {
    for (const [writer, { epoch, seq }] of this.#owed) {
      void this.#channel.send(this.#channel.channelOf(writer), ['acknowledged', epoch, seq, this.instance]);
    }
    this.#owed.clear();
  }
}
