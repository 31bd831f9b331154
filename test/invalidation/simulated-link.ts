import { EventEmitter } from 'node:events';
import type { Redis } from 'ioredis';
import { CachewallError } from '../../src/index.js';
import type { Script } from '../../src/redis/client.js';
import { type Gate, gate } from '../support/wait.js';

export type Publish = (channel: string, text: string) => void;

// The product's scripts run in a real Redis, but read the simulation's clock and hand their messages back.
const sandboxed = (lua: string) => `
local real, sent, micros = redis, {}, tonumber(table.remove(ARGV))
local redis = {pcall = real.pcall, call = function(name, ...)
  if name == 'TIME' then return {math.floor(micros / 1e6), micros % 1e6} end
  if name ~= 'PUBLISH' then return real.call(name, ...) end
  sent[#sent + 1] = {...}
end}
return {sent, (function() ${lua} end)()}`;

/** Stands in for RedisConnection. Commands and replies wait, in order, until the simulation moves them. */
export class SimulatedLink extends EventEmitter {
  readonly prefix = 'sim:';
  readonly timeout = 250;
  readonly isUp = true;
  readonly isDown = false;
  /** With slots, erasing an entry and announcing that are separate commands. */
  hasSlots = false;
  runId = 'first';
  hasOwnAof = false;
  readonly commands: (() => Promise<unknown>)[] = [];
  readonly replies: (() => void)[] = [];
  #server = { runId: '', hasOwnAof: false };
  readonly #unanswered = new Set<Gate<any>>();

  constructor(
    readonly redis: Redis,
    readonly publish: Publish,
    readonly micros: () => number,
  ) {
    super();
  }

  slotOf = () => 0;
  isDownFor = () => false;
  isOutage = () => false;
  serverOf = () =>
    this.#server.runId === this.runId
      ? this.#server
      : (this.#server = { runId: this.runId, hasOwnAof: this.hasOwnAof });
  servers = () => [this.serverOf()];
  masterOf = () => this;
  masters = () => [{ state: 'up', facts: { identity: this.serverOf() } }];
  readEach = (keys: string[], read: (client: Redis, key: string) => unknown) =>
    this.call((client) => Promise.all(keys.map((key) => read(client, key))));

  call(send: (client: Redis) => unknown): Promise<any> {
    const reply = gate();
    this.#unanswered.add(reply);
    this.commands.push(async () => {
      const result = await send(this.redis);
      this.replies.push(() => (this.#unanswered.delete(reply), reply.open(result)));
    });
    return reply.promise;
  }

  runBinary = (script: Script, keys: string[], args?: unknown[]) => this.run(script, keys, args, script.binaryName);

  run({ name, lua }: Script, keys: string[], args: unknown[] = [], method = name): Promise<any> {
    return this.call(async (redis: any) => {
      if (!redis[name]) redis.defineCommand(name, { lua: sandboxed(lua) });
      const [sent, reply = null] = await redis[method](keys.length, keys, args, this.micros());
      for (const [channel, text] of sent) this.publish(channel, text);
      return reply;
    });
  }

  /** Callers give up, but what they sent still runs, however late. */
  timeOut(latest = Infinity): void {
    for (const reply of [...this.#unanswered].slice(-latest)) {
      reply.fail(new CachewallError('UNAVAILABLE', 'no answer'));
      this.#unanswered.delete(reply);
    }
  }
}

const SUBSCRIBED = 'subscribed';

/** Stands in for Channel. */
export class SimulatedChannel extends EventEmitter {
  readonly everyone = 'fleet';
  readonly inbox: string[] = [];
  /** Messages to it are lost. */
  isDeaf = false;
  isOpen = false;

  constructor(
    readonly instance: string,
    readonly link: SimulatedLink,
  ) {
    super();
  }

  channelOf = (instance: string) => `fleet:${instance}`;

  open(): void {
    this.close();
    this.isOpen = true;
    if (!this.isDeaf) this.inbox.push(SUBSCRIBED);
  }

  close(): void {
    this.isOpen = false;
    this.inbox.length = 0;
    this.emit('unsubscribed');
  }

  send(channel: string, message: unknown): Promise<unknown> {
    return this.link.call(() => this.link.publish(channel, JSON.stringify(message))).catch(() => {});
  }

  offer(channel: string, text: string): void {
    if (this.isOpen && !this.isDeaf && [this.everyone, this.channelOf(this.instance)].includes(channel))
      this.inbox.push(text);
  }

  deliver(): void {
    const text = this.inbox.shift();
    if (text === SUBSCRIBED) this.emit('subscribed');
    else if (text) this.emit('message', JSON.parse(text));
  }
}
