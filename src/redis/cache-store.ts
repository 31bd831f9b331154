import { setImmediate } from 'node:timers';
import type { Redis } from 'ioredis';
import type { Entry } from '../cache/entry.js';
import type { CachePolicy } from '../cache/policy.js';
import type { CacheStore, LoadEnd, LoadLock, LockAttempt, LockRequest, Reading, Reservation } from '../cache/store.js';
import { ignore } from '../common/async.js';
import { Batcher, type BatchHandle } from '../common/batcher.js';
import { ChurnMap } from '../common/churn-map.js';
import type { Tasks } from '../common/lifecycle.js';
import { SingleFlight } from '../common/single-flight.js';
import type { FleetInvalidator } from '../invalidation/fleet-invalidator.js';
import type { RedisConnection } from './connection.js';
import {
  type EntryCommands,
  EntryKeys,
  type Fence,
  fenceKey,
  type Fenced,
  type FenceRequest,
  type Found,
  isFound,
  lockKey,
} from './entry-commands.js';
import { EntryDecoder } from './entry-decoder.js';
import { type Answer, EntryWriter } from './entry-writer.js';
import type { LockWaiters } from './lock-waiters.js';
import type { HeldLock, LockOutcome, Locks } from './lock.js';
import type { MasterRepair } from './master-repair.js';
import type { TagVersions } from './tag-versions.js';

// Few enough that Redis works on one batch while this process prepares or decodes another.
const KEYS_PER_READ = 32;
const BYTES_PER_READ = 1024 * 1024;
/** The loaders of one batch start in the same turn, which lets a DataLoader beneath them make one query. */
const LOCKS_PER_BATCH = 1024;
/**
 * A read by script costs a hit more than MGET does, and saves a miss a round trip. So it is used from this share of misses
 * on, or from the smaller one while so few reads are under way that their cost does not matter.
 */
const MISSES_TO_LOCK = { busy: 0.25, quiet: 0.005 };
const QUIET_READS = 4;
/** A fence outlives its load's deadline by this much, to cover the write. */
const FENCE_SPARE_MS = 5000;
const NOT_FOUND = [null, null] as const;

/** One key's try for its lock and fence, as it goes. */
class Attempt implements FenceRequest, LockAttempt {
  lockValue: string | undefined = undefined;
  held: HeldLock | undefined = undefined;
  waits = false;
  hasEntry = false;
  /** The tick of the eviction history at which its fence was asked for. */
  askedAt = 0;
  /** Undefined while a `set` has it. */
  fence: Fence | undefined | 'unreachable' = 'unreachable';
  entry: Reading = undefined;
  lock: LoadLock | undefined = undefined;
  released: Promise<LoadEnd | undefined> | undefined = undefined;

  constructor(
    readonly id: string,
    readonly isExclusive: boolean,
    readonly key: string,
    readonly version: string,
  ) {}

  get lockName(): string {
    return lockKey(this.key + this.version);
  }

  note(outcome: LockOutcome): void {
    this.lockValue = undefined;
    this.waits = outcome === 'taken';
    if (typeof outcome === 'object') this.held = outcome;
  }
}

/** One cache's entries in Redis. The reads and locks of one turn of the event loop share their commands. */
export class RedisCacheStore implements CacheStore {
  readonly #keys: EntryKeys;
  readonly #decoder: EntryDecoder;
  readonly #writer: EntryWriter;
  readonly #reads: Batcher<string, Reading>;
  readonly #readsUnderWay = new SingleFlight<BatchHandle<Reading>>();
  #readsBeganAtTick = 0;
  /** A running average, so that a batch of large values stays small. It starts cautious. */
  #typicalBytes = 32 * 1024;
  /** A running average too, of a cache that starts cold. */
  #missShare = 1;
  readonly #lockingReads = new Batcher<Attempt, Reading>({
    send: (attempts) => this.#fetchOrLock(attempts),
    maxWeight: LOCKS_PER_BATCH,
    eager: true,
  });
  /** Locks that came with a read. Those that no load has asked for by the end of the turn are released. */
  readonly #lockedAhead = new ChurnMap<string, Attempt>();
  readonly #attempts = new Batcher<Attempt, void>({
    send: (attempts) => this.#tryLocks(attempts).then(() => []),
    maxWeight: LOCKS_PER_BATCH,
  });

  constructor(
    private readonly policy: CachePolicy,
    private readonly connection: RedisConnection,
    private readonly commands: EntryCommands,
    tagVersions: TagVersions,
    private readonly masters: MasterRepair,
    private readonly locks: Locks,
    private readonly waiters: LockWaiters,
    private readonly invalidator: FleetInvalidator,
    private readonly tasks: Tasks,
  ) {
    const keys = (this.#keys = new EntryKeys(connection.prefix, policy.segment, policy.settings.version));
    this.#decoder = new EntryDecoder(policy, keys.version, tagVersions, invalidator);
    // Later calls must not share a read that went out ahead of the write.
    const onSent = (id: string): void => this.#readsUnderWay.forget(id);
    this.#writer = new EntryWriter(keys.version, commands, tagVersions, invalidator, tasks, onSent);
    this.#reads = new Batcher({
      send: (ids) => this.#fetch(ids),
      eager: true,
      maxWeight: BYTES_PER_READ,
      weightOf: () => Math.max(this.#typicalBytes, BYTES_PER_READ / KEYS_PER_READ),
      groupOf: (id) => (connection.hasSlots ? connection.masterOf(keys.keyOf(id)) : 0),
    });
  }

  /** Shares a read that is under way, unless an eviction may have outdated it. Whatever cannot be used is a miss. */
  read(id: string, mayLock?: boolean): BatchHandle<Reading> {
    const underWay = this.#readsUnderWay;
    const { tick } = this.policy.history;
    if (tick !== this.#readsBeganAtTick) underWay.forgetAll();
    this.#readsBeganAtTick = tick;
    const running = underWay.get(id);
    if (running) return running;
    const locks =
      mayLock !== undefined && this.#missShare > MISSES_TO_LOCK[underWay.size < QUIET_READS ? 'quiet' : 'busy'];
    return underWay.share(id, locks ? this.#lockingReads.enqueue(this.#attempt(id, mayLock)) : this.#reads.enqueue(id));
  }

  async lock(requests: readonly LockRequest[]): Promise<LockAttempt[]> {
    const attempts = requests.map(
      ({ id, isExclusive }) => this.#lockedAhead.take(id) ?? this.#attempt(id, isExclusive),
    );
    const untried = attempts.filter(({ held }) => !held);
    if (untried.length > 0) await this.#attempts.addAll(untried);
    for (const attempt of attempts) if (!attempt.waits) attempt.lock = this.#loadLock(attempt);
    return attempts;
  }

  reserve(id: string, entry: Entry): Reservation {
    const { commands, policy } = this;
    const [key, fence, payload] = [this.#keys.keyOf(id), commands.newReservation(), policy.payloadOf(entry.snapshot)];
    const onAnswer = (answer: Answer): void => {
      if (answer instanceof Error) this.#reportUnlessDown('a value was not stored', answer);
      // Else the reservation would keep loads from being stored.
      if (answer instanceof Error || answer === 'outdated') void this.tasks.track(commands.cancel(key, fence));
    };
    return {
      token: fence.held,
      commit: () => this.#writer.write({ id, key, fence, entry, payload, onAnswer }).then(ignore),
    };
  }

  // Reading

  async #fetch(ids: string[]): Promise<Reading[]> {
    const { tick } = this.policy.history;
    const keys = ids.map((id) => this.#keys.keyOf(id));
    let replies: (Buffer | null | undefined)[] = [];
    try {
      if (this.invalidator.isSynced) replies = await this.#get(keys);
    } catch (error) {
      this.#reportUnlessDown('a read failed', error);
    }
    const entries = this.#decodeAll(ids, replies, tick);
    // V8 learns to put these arrays in the old generation, where they would keep the buffers until a full collection.
    replies.fill(null);
    return entries;
  }

  /** Gives what `#decodeAll` takes. Keys in different slots cannot share an MGET. */
  #get(keys: string[]): Promise<(Buffer | null | undefined)[]> {
    const { connection } = this;
    const { version } = this.#keys;
    const mget = (client: Redis, some: string[]): Promise<(Buffer | null)[]> =>
      client.mgetBuffer(version ? [...some.map((key) => key + version), ...some.map(fenceKey)] : some);
    if (!connection.hasSlots) return connection.call((client) => mget(client, keys));
    const send = (): Promise<(Buffer | null)[][]> => connection.readEach(keys, (client, key) => mget(client, [key]));
    return this.masters.read(keys, send).then(entriesThenFences);
  }

  async #fetchOrLock(attempts: Attempt[]): Promise<Reading[]> {
    const ids = attempts.map(({ id }) => id);
    const lockValue = this.invalidator.isSynced ? this.locks.delegate() : undefined;
    if (lockValue === undefined) return this.#reads.sendAll(ids);

    const { tick } = this.policy.history;
    const send = async (): Promise<(Found | typeof NOT_FOUND | undefined)[]> => {
      for (const attempt of attempts) {
        attempt.askedAt = tick;
        if (attempt.isExclusive) attempt.lockValue = lockValue;
      }
      const replies = await this.commands.readOrFence(attempts, this.#fenceLife, this.#typicalBytes);
      return replies.map((reply, at) => {
        if (isFound(reply)) return reply;
        this.#noteFence(attempts[at]!, reply);
        return reply instanceof Error ? undefined : NOT_FOUND;
      });
    };
    const found = await this.masters.read(
      attempts.map(({ key }) => key),
      send,
    );
    const entries = await this.#decodeAll(ids, entriesThenFences(found), tick);

    const locked = attempts.filter(({ held }) => held);
    for (const attempt of locked) this.#lockedAhead.set(attempt.id, attempt);
    if (locked.length > 0) setImmediate(() => this.#releaseUnused(locked));
    return entries;
  }

  #releaseUnused(attempts: Attempt[]): void {
    for (const attempt of attempts) {
      if (this.#lockedAhead.get(attempt.id) !== attempt) continue;
      this.#lockedAhead.delete(attempt.id);
      this.#loadLock(attempt).release('done');
    }
  }

  /** `replies` has the entries, followed by their fences if the cache has a `version`. Undefined is no answer. */
  #decodeAll(ids: string[], replies: (Buffer | null | undefined)[], tick: number): Reading[] | Promise<Reading[]> {
    let isWaiting = false;
    const entries = ids.map((id, at) => {
      this.#readsUnderWay.forget(id);
      const bytes = replies[at];
      this.#missShare += ((bytes ? 0 : 1) - this.#missShare) / 16;
      if (!bytes) return bytes === null ? undefined : 'redisAway';
      this.#typicalBytes += (bytes.length - this.#typicalBytes) / 8;
      const entry = this.#decoder.decode(bytes, replies[ids.length + at], tick);
      isWaiting ||= entry instanceof Promise;
      return entry;
    });
    return isWaiting ? Promise.all(entries) : (entries as Reading[]);
  }

  // Locking

  get #fenceLife(): number {
    return this.policy.settings.timeout + FENCE_SPARE_MS;
  }

  #attempt(id: string, isExclusive: boolean): Attempt {
    return new Attempt(id, isExclusive, this.#keys.keyOf(id), this.#keys.version);
  }

  async #tryLocks(attempts: Attempt[]): Promise<void> {
    if (!this.invalidator.isSynced || this.connection.isDown) return;
    const exclusive = attempts.filter(({ isExclusive }) => isExclusive);
    const outcomes = await this.locks.tryLockOrDelegate(exclusive.map(({ lockName }) => lockName));
    exclusive.forEach((each, at) =>
      typeof outcomes === 'string' ? (each.lockValue = outcomes) : each.note(outcomes[at]!),
    );
    await this.#fence(attempts.filter(({ waits }) => !waits));

    // Listening comes before the flag that asks to be woken.
    const losers = attempts.filter(({ waits }) => waits);
    for (const loser of losers) loser.released = this.waiters.wait(loser.key + loser.version);
    if (losers.length > 0) await this.#fence(losers);

    // A read of its own: one that is under way may have begun before the last holder's write.
    const stored = attempts.filter(({ hasEntry }) => hasEntry);
    const entries = stored.length > 0 ? await this.#reads.addAll(stored.map(({ id }) => id)) : [];
    stored.forEach((attempt, at) => (attempt.entry = entries[at]));
  }

  async #fence(attempts: Attempt[]): Promise<void> {
    for (const attempt of attempts) attempt.askedAt = this.policy.history.tick;
    const outcomes = await this.commands.fence(attempts, this.#fenceLife);
    outcomes.forEach((outcome, at) => this.#noteFence(attempts[at]!, outcome));
  }

  #noteFence(attempt: Attempt, outcome: Fenced | 'taken' | Error): undefined {
    if (outcome instanceof Error) return this.#reportUnlessDown('Redis took no write', outcome);
    if (outcome === 'taken') return void attempt.note(outcome);
    if (attempt.lockValue !== undefined) attempt.note(this.locks.hold(attempt.lockName, attempt.lockValue));
    attempt.hasEntry = outcome.hasEntry;
    attempt.fence = outcome.fence;
  }

  #loadLock({ id, key, version, held, fence, askedAt }: Attempt): LoadLock {
    let answer: Answer | 'pending' | undefined;
    let ended: LoadEnd | undefined;
    // The lock is kept until the write has been answered, or a waiter could find neither lock nor entry.
    const release = (end: LoadEnd | undefined): void => {
      ended ??= end;
      if (!held || !ended || answer === 'pending') return;
      if (held.value && (answer === 'stored' || answer === 'awaited')) held.forget();
      if (!held.value || answer !== 'stored')
        this.waiters.release(held, key + version, answer === 'stored' ? undefined : ended);
      held = undefined;
    };
    return {
      release,
      write: (entry, onRefused, urlMarks) => {
        const payload = this.policy.payloadOf(entry.snapshot);
        // It may have been cut off since it took the fence, and then must keep nothing for longer than `outageTtl`.
        if (fence === 'unreachable' || !this.invalidator.isSynced) return Promise.resolve('unreachable');
        // An eviction may have been heard before the loader began, and yet have taken the fence. Redis would say so too late.
        const isEvicted = this.policy.history.keyEvictionsSince(askedAt, this.policy.segment, id) > 0;
        if (!fence || isEvicted) return Promise.resolve('refused');
        const onAnswer = (given: Answer): void => {
          answer = given;
          if (given instanceof Error) this.#reportUnlessDown('Redis took no write', given);
          if (given === 'refused') onRefused();
          release(undefined);
        };
        answer = 'pending';
        return this.#writer
          .write({ id, key, fence, entry, payload, url: urlMarks?.(), unlocks: held?.value, onAnswer })
          .then((isSent) => (isSent ? 'sent' : 'refused'));
      },
    };
  }

  /** An open breaker has been reported already. */
  #reportUnlessDown(what: string, error: unknown): undefined {
    if (!this.connection.isOutage(error)) this.policy.report(what, error);
  }
}

function entriesThenFences<T>(pairs: readonly (readonly T[] | undefined)[]): (T | undefined)[] {
  return [...pairs.map((pair) => pair?.[0]), ...pairs.map((pair) => pair?.[1])];
}
