import { setImmediate } from 'node:timers';
import { ignore } from '../common/deferred.js';
import type { Events } from '../common/events.js';
import type { Channel } from '../redis/channel.js';
import type { RedisLink } from '../redis/link.js';
import { script } from '../redis/script.js';
import type { Eviction, Position } from './eviction.js';
import { type Hub, LEASE_MS, type Receipt } from './hub.js';
import { hubKey, markerKey } from './hub-keys.js';

const HUB_LIFE_MS = 7 * 86_400_000;

// KEYS[1]: the hub, a hash of epoch, seq, unknownUntil and one field per lease. ARGV: the epoch and seq heard, the instance.
// The first write needs no memory, after which a full Redis lets the script's few small writes through.
const OPEN_HUB = `
local hub, instance = KEYS[1], ARGV[3]
redis.call('PEXPIRE', hub, ${HUB_LIFE_MS})
local time = redis.call('TIME')
local now = time[1] * 1000 + math.floor(time[2] / 1000)
local state = redis.call('HMGET', hub, 'epoch', 'seq', 'unknownUntil')
local epoch, seq, unknownUntil = tonumber(state[1]), tonumber(state[2]), tonumber(state[3])
local heardEpoch, heardSeq = tonumber(ARGV[1]), tonumber(ARGV[2])

local function startEpoch()
  epoch = math.max(time[1] * 1000000 + time[2], heardEpoch + 1, (epoch or 0) + 1)
  seq, unknownUntil = 0, now + ${LEASE_MS}
  redis.call('HSET', hub, 'epoch', epoch, 'seq', seq, 'unknownUntil', unknownUntil)
  redis.call('PEXPIRE', hub, ${HUB_LIFE_MS})
end

local function liveLeases()
  local fields, leases = redis.call('HGETALL', hub), {}
  for i = 1, #fields, 2 do
    if string.sub(fields[i], 1, 1) == '@' then
      local left = fields[i + 1] - now
      if left < 0 then redis.call('HDEL', hub, fields[i])
      else leases[#leases + 1] = {string.sub(fields[i], 2), math.min(left, ${LEASE_MS}) + 1} end
    end
  end
  return leases
end

if not (epoch and seq and unknownUntil) or epoch < heardEpoch or (epoch == heardEpoch and seq < heardSeq) then
  startEpoch()
end`;

// ARGV[4..]: the instance's channel, when it asked.
const RENEW = script(`${OPEN_HUB}
if redis.call('HSET', hub, '@' .. instance, now + ${LEASE_MS}) == 1 then liveLeases() end
redis.call('PUBLISH', ARGV[4], string.format('["leased",%.0f,%.0f,%s,%.0f]', epoch, seq, ARGV[5], now))`);

// KEYS[2..]: the markers of evicted groups. ARGV[4..]: the fleet's channel, the evictions as JSON, 1 to void everything.
const PUBLISH = script(`${OPEN_HUB}
if ARGV[6] == '1' then startEpoch() end
for i = 2, #KEYS do redis.call('UNLINK', KEYS[i]) end
seq = redis.call('HINCRBY', hub, 'seq', 1)
redis.call('PUBLISH', ARGV[4], string.format('["evicted",%.0f,%.0f,"%s",', epoch, seq, instance) .. ARGV[5] .. ']')
return {epoch, seq, liveLeases(), math.min(unknownUntil - now, ${LEASE_MS})}`);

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

  renew({ epoch, seq }: Position, askedAt: number): void {
    const args = [epoch, seq, this.instance, this.#channel.channelOf(this.instance), askedAt];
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
      [heard.epoch, heard.seq, this.instance, this.#channel.everyone, JSON.stringify(evictions), voidsAll],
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

  #sendAcknowledgements(): void {
    for (const [writer, { epoch, seq }] of this.#owed) {
      void this.#channel.send(this.#channel.channelOf(writer), ['acknowledged', epoch, seq, this.instance]);
    }
    this.#owed.clear();
  }
}
