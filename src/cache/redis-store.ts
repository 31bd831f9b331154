import { now } from '../common/clock.js';
import type { Tasks } from '../common/tasks.js';
import { Batcher } from '../redis/batcher.js';
import type { HeldLock, LockAttempt, Locks } from '../redis/lock.js';
import type { Entry } from './entry.js';
import { EntryKeys, lockKey } from './entry-keys.js';
import type { Fence } from './redis-entries.js';
import { RedisReader } from './redis-reader.js';
import { RedisWriter, type WriteOutcome, type WriterParts } from './redis-writer.js';
import type { CacheSpace } from './space.js';
import type { Claim, ClaimRequest, Commit, SharedStore, Turn } from './store.js';
import type { Wakeups } from './wakeups.js';

/** A fence outlives its load's deadline by this much, to cover the write. */
const FENCE_SPARE_MS = 5000;
const CLAIMS_PER_BATCH = 32;

export interface RedisStoreParts extends WriterParts {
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
  readonly #writer: RedisWriter;
  readonly #claims = new Batcher<ClaimRequest, Claim>({
    send: (requests) => this.#claimAll(requests),
    maxWeight: CLAIMS_PER_BATCH,
  });

  constructor(space: CacheSpace, parts: RedisStoreParts) {
    this.#space = space;
    this.#parts = parts;
    this.#keys = new EntryKeys(parts.link.prefix, space.segment, space.settings.version);
    this.#reader = new RedisReader(space, this.#keys, parts);
    this.#writer = new RedisWriter(this.#keys, parts);
  }

  read(ids: readonly string[]): Promise<(Entry | undefined)[]> {
    return this.#reader.read(ids);
  }

  claim(requests: readonly ClaimRequest[]): Promise<Claim[]> {
    return this.#claims.addAll(requests);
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
      if ((await this.#writer.write(key, fence, entry, payload)) === 'outdated') await entries.erase(key);
    };
  }

  async #claimAll(requests: ClaimRequest[]): Promise<Claim[]> {
    const { coherence, link, entries, wakeups } = this.#parts;
    const keys = requests.map(({ id }) => this.#keys.keyOf(id));
    if (!coherence.inTouch || link.isDown) {
      return keys.map((key) => ({ entry: undefined, turn: this.#turn(key, undefined, 'unreachable') }));
    }
    const locks = await this.#tryLocks(requests, keys);
    const entrants = keys.map((key, at) => ({ key, target: this.#keys.targetOf(key), waits: locks[at] === 'taken' }));
    const wakes = entrants.map(({ target, waits }) => (waits ? wakeups.wait(target) : undefined));
    const entered = await entries
      .enter(entrants, this.#space.settings.timeout + FENCE_SPARE_MS)
      .catch((error: unknown) => void this.#unreachable(error));

    // The last holder may have stored the value between the miss and the lock.
    const stored = requests.filter((_, at) => entered?.[at]!.hasEntry).map(({ id }) => id);
    const found = stored.length > 0 ? await this.#reader.readAfresh(stored) : [];
    let next = 0;
    return keys.map((key, at) => {
      const [entry, wake, lock] = [entered?.[at]!.hasEntry ? found[next++] : undefined, wakes[at], locks[at]];
      if (wake) return { entry, wake };
      return {
        entry,
        turn: this.#turn(
          key,
          typeof lock === 'object' ? lock : undefined,
          entered ? entered[at]!.fence : 'unreachable',
        ),
      };
    });
  }

  async #tryLocks(requests: ClaimRequest[], keys: string[]): Promise<(LockAttempt | undefined)[]> {
    const wanted = requests.map(({ locks }) => locks);
    const names = keys.filter((_, at) => wanted[at]).map((key) => lockKey(this.#keys.targetOf(key)));
    const attempts = await this.#parts.locks.tryLock(names);
    let next = 0;
    return wanted.map((isWanted) => (isWanted ? attempts[next++] : undefined));
  }

  #turn(key: string, lock: HeldLock | undefined, fence: FenceAttempt): Turn {
    const { coherence, tasks, wakeups } = this.#parts;
    let mayHaveWaiters = true;
    const onWritten = (outcome: WriteOutcome): Commit => {
      mayHaveWaiters = outcome !== 'stored';
      if (outcome === 'refused' || outcome === 'outdated') return 'refused';
      lock?.shortcut?.onFreed();
      return 'stored';
    };
    return {
      commit: (entry) => {
        const payload = this.#space.payloadOf(entry.snapshot);
        // It may have been cut off since it took the fence, and then must keep nothing for longer than `outageTtl`.
        if (fence === 'unreachable' || !coherence.inTouch) return Promise.resolve('unreachable');
        if (!fence) return Promise.resolve('refused');
        return this.#writer
          .write(key, fence, entry, payload, lock?.shortcut?.value)
          .then(onWritten, (error: unknown) => this.#unreachable(error));
      },
      end: (ending) => {
        if (!lock) return;
        const released = lock.release();
        lock = undefined;
        void tasks.track(
          mayHaveWaiters ? released.then(() => wakeups.announce(this.#keys.targetOf(key), ending)) : released,
        );
      },
    };
  }

  #unreachable(error: unknown): 'unreachable' {
    if (!this.#parts.link.isDown) this.#space.report('Redis took no write', error);
    return 'unreachable';
  }
}
