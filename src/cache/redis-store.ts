import { compress, encodeEntry, isWorthCompressing } from '../codec/entry.js';
import { hasReached } from '../coherence/eviction.js';
import type { Fleet } from '../coherence/fleet.js';
import { now } from '../common/clock.js';
import type { Tasks } from '../common/tasks.js';
import type { HeldLock, LockAttempt, Locks } from '../redis/lock.js';
import type { Entry } from './entry.js';
import { EntryKeys, lockKey } from './entry-keys.js';
import type { Fence, RedisEntries } from './redis-entries.js';
import { type ReaderParts, RedisReader } from './redis-reader.js';
import type { CacheSpace } from './space.js';
import type { Claim, ClaimRequest, Commit, Ending, SharedStore, Turn } from './store.js';
import type { Wakeups } from './wakeups.js';

/** A fence outlives its load's deadline by this much, to cover the write. */
const FENCE_SPARE_MS = 5000;

export interface RedisStoreParts extends ReaderParts {
  readonly coherence: Fleet;
  readonly entries: RedisEntries;
  readonly locks: Locks;
  readonly wakeups: Wakeups;
  readonly tasks: Tasks;
}

/** Undefined while a `set` has the fence. */
type FenceAttempt = Fence | undefined | 'unreachable';

/** One cache's shared tier in Redis. */
export class RedisStore implements SharedStore {
  readonly #space: CacheSpace;
  readonly #parts: RedisStoreParts;
  readonly #keys: EntryKeys;
  readonly #reader: RedisReader;

  constructor(space: CacheSpace, parts: RedisStoreParts) {
    this.#space = space;
    this.#parts = parts;
    this.#keys = new EntryKeys(parts.link.prefix, space.segment, space.settings.version);
    this.#reader = new RedisReader(space, this.#keys, parts);
  }

  read(ids: readonly string[]): Promise<(Entry | undefined)[]> {
    return this.#reader.read(ids.map((id) => this.#keys.keyOf(id)));
  }

  async claim(requests: readonly ClaimRequest[]): Promise<Claim[]> {
    const { coherence, link, locks } = this.#parts;
    const keys = requests.map(({ id }) => this.#keys.keyOf(id));
    if (!coherence.inTouch || link.isDown) {
      return keys.map((key) => ({ entry: undefined, turn: this.#turn(key, undefined, 'unreachable') }));
    }
    const wanted = keys.filter((_, at) => requests[at]!.locks).map((key) => lockKey(this.#keys.targetOf(key)));
    const attempts = (await locks.tryLock(wanted)).values();
    const entered = Promise.all(
      keys.map((key, at) => this.#enter(key, requests[at]!.locks ? attempts.next().value : undefined)),
    );
    // Read again: the last holder may have stored the value between the miss and the lock.
    const entries = await this.#reader.read(keys);
    return (await entered).map(({ turn, wake }, at) => ({ entry: entries[at], turn, wake }));
  }

  async overwrite(id: string, entry: Entry): Promise<void> {
    const commit = await this.reserve(id, entry);
    await commit();
  }

  async reserve(id: string, entry: Entry): Promise<() => Promise<void>> {
    const { coherence, entries } = this.#parts;
    const key = this.#keys.keyOf(id);
    let payload: Buffer;
    try {
      payload = this.#space.payloadOf(entry.snapshot);
    } catch (error) {
      this.#space.report('a value was not stored', error);
      await entries.erase(key);
      return () => Promise.resolve();
    }
    const fence = await entries.seize(key);
    return async () => {
      if (now() >= coherence.trustedUntil) await coherence.settle();
      if ((await this.#write(key, fence, entry, payload)) === 'outdated') await entries.erase(key);
    };
  }

  async #enter(key: string, lock: LockAttempt | undefined): Promise<Omit<Claim, 'entry'>> {
    const { entries, wakeups } = this.#parts;
    if (lock === 'taken') {
      const wake = wakeups.wait(this.#keys.targetOf(key));
      await entries.flagWaiting(key).catch((error: unknown) => this.#unreachable(error));
      return { wake };
    }
    const fence = await entries
      .join(key, this.#space.settings.timeout + FENCE_SPARE_MS)
      .catch((error: unknown) => this.#unreachable(error));
    return { turn: this.#turn(key, lock === 'unavailable' ? undefined : lock, fence) };
  }

  #turn(key: string, lock: HeldLock | undefined, fence: FenceAttempt): Turn {
    const { coherence, tasks, wakeups } = this.#parts;
    let mayHaveWaiters = true;
    return {
      commit: async (entry): Promise<Commit> => {
        const payload = this.#space.payloadOf(entry.snapshot);
        // It may have been cut off since it took the fence, and then must keep nothing for longer than `outageTtl`.
        if (fence === 'unreachable' || !coherence.inTouch) return 'unreachable';
        if (!fence) return 'refused';
        const outcome = await this.#write(key, fence, entry, payload).catch((error: unknown) =>
          this.#unreachable(error),
        );
        mayHaveWaiters = outcome !== 'stored';
        return outcome === 'awaited' ? 'stored' : outcome === 'outdated' ? 'refused' : outcome;
      },
      end: (ending: Ending): void => {
        if (!lock) return;
        const released = lock.release();
        lock = undefined;
        void tasks.track(
          mayHaveWaiters ? released.then(() => wakeups.announce(this.#keys.targetOf(key), ending)) : released,
        );
      },
    };
  }

  /** `outdated`: nothing was sent, since one of the entry's groups was evicted or that cannot be ruled out. */
  async #write(
    key: string,
    fence: Fence,
    entry: Entry,
    payload: Buffer,
  ): Promise<'outdated' | 'refused' | 'stored' | 'awaited'> {
    const { coherence, markers, entries, link } = this.#parts;
    const compressed = isWorthCompressing(payload) ? await compress(payload) : undefined;
    const life = Math.max(1, Math.ceil(entry.keptUntil - now()));

    // The stamp must not be behind any marker, and may go as far as this instance has heard without one being evicted.
    for (const marker of await markers.ensure(entry.groups, life)) {
      if (!marker) return 'outdated';
      if (!hasReached(coherence.position, marker) && !(await coherence.member.awaitPosition(marker, link.timeout)))
        return 'outdated';
    }
    if (coherence.history.groupEvictedSince(entry.checkedAt, entry.groups)) return 'outdated';

    const bytes = encodeEntry({
      kind: entry.kind,
      epoch: coherence.position.epoch,
      seq: coherence.position.seq,
      softAt: entry.softAt + coherence.clockOffset,
      expiresAt: entry.expiresAt + coherence.clockOffset,
      fence: this.#keys.isVersioned ? fence.lasting : '',
      groups: entry.groups.slice(1),
      compressed: compressed !== undefined,
      payload: compressed ?? payload,
    });
    return entries.commit({ key, target: this.#keys.targetOf(key), fence, bytes, life });
  }

  #unreachable(error: unknown): 'unreachable' {
    if (!this.#parts.link.isDown) this.#space.report('Redis took no write', error);
    return 'unreachable';
  }
}
