import fc from 'fast-check';
import { tagGroup } from '../../src/coherence/groups.js';
import type { Cache } from '../../src/index.js';
import { gate } from '../support/wait.js';
import { OUTAGE_TTL, type Simulation } from './simulation.js';

export const INSTANCES = 3;
const KEYS = [0, 1];

const WEIGHTS = {
  ...{ read: 8, slowRead: 5, readEverywhere: 6, finishSlow: 6 },
  ...{ evict: 4, set: 2, put: 2, slowPut: 2, clear: 1, evictTag: 2 },
  ...{ command: 3, reply: 3, message: 3, hop: 6, drainOne: 4, drainOthers: 5, drain: 8, wait: 3, waitLong: 3 },
  ...{ pause: 2, deafen: 2, heal: 2, loseMessage: 1, timeOut: 1, disturb: 1, loseKey: 2, flush: 1 },
};

export type Step = [action: keyof typeof WEIGHTS, instance: number, pick: number];

const action = fc.oneof(...Object.entries(WEIGHTS).map(([name, weight]) => ({ weight, arbitrary: fc.constant(name) })));
const step = fc.noBias(fc.tuple(action, fc.nat(INSTANCES - 1), fc.nat(11))) as fc.Arbitrary<Step>;
export const steps = fc.noBias(fc.array(step, { maxLength: 100, size: 'max' }));

interface Row {
  version: number;
  /** Which load gave it. */
  load?: number;
}

/** A database of counters, and the oldest version of each that a call may still be given. */
export class Model {
  readonly faults: string[] = [];
  readonly #database = KEYS.map(() => 0);
  readonly #confirmed = KEYS.map(() => 0);
  /** A bare `set` that races another write may win, so the model starts none that would. */
  readonly #writes = KEYS.map(() => ({ running: 0, isSet: false }));
  readonly #loads: { by: number; wasCutOff: boolean; endedAt: number }[] = [];
  readonly #slow: (() => void)[] = [];
  readonly #calls: Promise<unknown>[] = [];
  readonly #caches: Cache<Row>[];

  constructor(
    readonly simulation: Simulation,
    version?: number,
  ) {
    const options = { ttl: '1h', timeout: '1h', jitter: 0, version, tags: (_: Row, key: unknown) => [`of ${key}`] };
    this.#caches = simulation.instances.map(({ caches }) => caches.declare<Row>('rows', options));
  }

  async take([action, at, pick]: Step): Promise<void> {
    const { simulation } = this;
    const instance = simulation.instances[at]!;
    const { link, channel, fleet } = instance;
    const cache = this.#caches[at]!;
    // Mostly one key, so that steps collide.
    const key = pick < 9 ? 0 : 1;
    const put = (isSlow: boolean) => async (row: Row) => {
      const { deferrals } = instance;
      const write = async () => ((row.version = ++this.#database[key]!), isSlow && (await this.#stall()), row);
      await cache.put(write, () => key);
      return instance.deferrals === deferrals;
    };
    const actions: Record<Step[0], () => unknown> = {
      read: () => this.#read(at, key, false),
      slowRead: () => this.#read(at, key, true),
      readEverywhere: () => this.#readEverywhere(),
      finishSlow: () => this.#slow.splice(pick % this.#slow.length, 1)[0]?.(),
      evict: () => this.#write(key, () => cache.evict(key)),
      set: () => this.#writes[key]!.running === 0 && this.#write(key, (row) => cache.set(key, row), true),
      put: () => this.#write(key, put(false)),
      slowPut: () => this.#write(key, put(true)),
      clear: () => this.#write(key, () => cache.clear()),
      evictTag: () => this.#write(key, () => fleet.evict([['group', tagGroup(`of ${key}`, undefined)]])),
      command: () => link.commands.shift()?.(),
      reply: () => link.replies.shift()?.(),
      message: () => channel.deliver(),
      hop: () => simulation.hop([instance]),
      drainOne: () => simulation.drain([instance]),
      drainOthers: () => simulation.drain(simulation.instances.filter((other) => other !== instance)),
      drain: () => simulation.drain(),
      wait: () => simulation.advance(250, 250),
      waitLong: () => simulation.advance(1250, 250),
      pause: () => (instance.isPaused = true),
      deafen: () => (channel.isDeaf = true),
      heal: () => (channel.isDeaf = false),
      loseMessage: () => channel.inbox.shift(),
      timeOut: () => link.timeOut(),
      disturb: () => (link.timeOut(), channel.inbox.splice(0), fleet.onDisturbed()),
      loseKey: async () => {
        const keys = (await simulation.redis.keys('*')).sort();
        if (keys.length > 0) await simulation.redis.del(keys[pick % keys.length]!);
      },
      flush: () => simulation.redis.flushall(),
    };
    // An instance that wakes up acts before it has seen what waits for it.
    if (['read', 'heal', 'evict'].includes(action)) instance.isPaused = false;
    await actions[action]();
    await simulation.rest();
  }

  /** Once every fault has passed, all calls must end, and even deferred writes must show. */
  async finish(): Promise<void> {
    for (const instance of this.simulation.instances) instance.isPaused = instance.channel.isDeaf = false;
    let isDone = false;
    void Promise.all(this.#calls).then(() => (isDone = true));
    for (let beats = 0; !isDone || this.simulation.instances.some(({ fleet }) => !fleet.inTouch); beats++) {
      if (beats > 100) return void this.faults.push('The fleet never recovered');
      for (const finish of this.#slow.splice(0)) finish();
      await this.simulation.advance(250, 250);
    }
    for (const key of KEYS) this.#confirmed[key] = this.#database[key]!;
    this.#readEverywhere();
    await this.simulation.time(Promise.all(this.#calls));
  }

  #readEverywhere(): void {
    for (const at of this.#caches.keys()) for (const key of KEYS) this.#read(at, key, false);
  }

  #read(at: number, key: number, isSlow: boolean): void {
    const { member } = this.simulation.instances[at]!.fleet;
    const [oldest, startedAt, wasCutOff] = [this.#confirmed[key]!, performance.now(), member.isCutOff];
    const load = async (): Promise<Row> => {
      const record = { by: at, wasCutOff: member.isCutOff, endedAt: 0 };
      const row = { version: this.#database[key]!, load: this.#loads.push(record) - 1 };
      if (isSlow) await this.#stall();
      record.endedAt = performance.now();
      return row;
    };
    const check = (row: Row | null | undefined) => {
      const source = this.#loads[row!.load!];
      const isOutageBound =
        wasCutOff && source?.by === at && source.wasCutOff && startedAt - source.endedAt < OUTAGE_TTL;
      if (row!.version < oldest && !isOutageBound)
        this.faults.push(`${at} read version ${row!.version} after ${oldest}`);
    };
    this.#track(this.#caches[at]!.getOrLoad(key, load).then(check));
  }

  #write(key: number, announce: (row: Row) => Promise<boolean>, isSet = false): void {
    const writes = this.#writes[key]!;
    if (writes.isSet) return;
    Object.assign(writes, { running: writes.running + 1, isSet });
    const row = { version: ++this.#database[key]! };
    const note = (isConfirmed: boolean) => {
      Object.assign(writes, { running: writes.running - 1, isSet: false });
      if (isConfirmed) this.#confirmed[key] = Math.max(this.#confirmed[key]!, row.version);
    };
    this.#track(announce(row).then(note));
  }

  #stall(): Promise<void> {
    const { promise, open } = gate();
    this.#slow.push(open);
    return promise;
  }

  #track(call: Promise<unknown>): void {
    this.#calls.push(call.catch((error) => this.faults.push(`A call failed: ${error}`)));
  }
}
