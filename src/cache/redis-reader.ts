import { decodeEntry, decompress, type StoredEntry } from '../codec/entry.js';
import { type Snapshot, UnknownClassError } from '../codec/value-codec.js';
import type { Coherence } from '../coherence/coherence.js';
import type { Markers } from '../coherence/markers.js';
import { ChurnMap } from '../common/churn-map.js';
import { hasCode } from '../common/errors.js';
import { Batcher, type Seat } from '../redis/batcher.js';
import type { RedisLink } from '../redis/link.js';
import { Entry } from './entry.js';
import { type EntryKeys, fenceKey } from './entry-keys.js';
import type { CacheSpace } from './space.js';

// Few enough that Redis works on one batch while this process decodes another.
const KEYS_PER_READ = 32;
const BYTES_PER_READ = 1024 * 1024;

export interface ReaderParts {
  readonly link: RedisLink;
  readonly coherence: Coherence;
  readonly markers: Markers;
}

/** Reads one cache's entries from Redis, a tick's worth in one MGET. Whatever cannot be used is a miss. */
export class RedisReader {
  readonly #space: CacheSpace;
  readonly #keys: EntryKeys;
  readonly #parts: ReaderParts;
  readonly #reads: Batcher<string, Entry | undefined>;
  readonly #underWay = new ChurnMap<string, Seat<Entry | undefined>>();
  #underWayAtTick = 0;
  /** A running average, so that a batch of large values stays small. It starts cautious. */
  #typicalBytes = 32 * 1024;

  constructor(space: CacheSpace, keys: EntryKeys, parts: ReaderParts) {
    this.#space = space;
    this.#keys = keys;
    this.#parts = parts;
    this.#reads = new Batcher({
      send: (ids) => this.#fetch(ids),
      eager: true,
      maxWeight: BYTES_PER_READ,
      weightOf: () => Math.max(this.#typicalBytes, BYTES_PER_READ / KEYS_PER_READ),
      groupOf: parts.link.isCluster ? (id) => parts.link.slotOf(keys.keyOf(id)) : undefined,
    });
  }

  /** Shares a read that is under way, unless an eviction may have outdated it. */
  read(id: string): Seat<Entry | undefined> {
    const { tick } = this.#parts.coherence.history;
    if (tick !== this.#underWayAtTick) this.#underWay.clear();
    this.#underWayAtTick = tick;
    return this.#underWay.get(id) ?? this.#begin(id);
  }

  /** Sees every write that came before this call. */
  readAfresh(ids: readonly string[]): Promise<(Entry | undefined)[]> {
    return this.#reads.addAll(ids);
  }

  #begin(id: string): Seat<Entry | undefined> {
    const seat = this.#reads.seat(id);
    this.#underWay.set(id, seat);
    return seat;
  }

  async #fetch(ids: string[]): Promise<(Entry | undefined)[]> {
    const { tick } = this.#parts.coherence.history;
    let replies: (Buffer | null)[] = [];
    try {
      replies = await this.#mget(ids);
    } catch (error) {
      if (!this.#parts.link.isDown) this.#space.report('a read failed', error);
    }

    let isWaiting = false;
    const entries = ids.map((id, at) => {
      this.#underWay.delete(id);
      const bytes = replies[at];
      if (!bytes) return undefined;
      this.#typicalBytes += (bytes.length - this.#typicalBytes) / 8;
      const entry = this.#open(bytes, replies[ids.length + at], tick);
      isWaiting ||= entry instanceof Promise;
      return entry;
    });
    return isWaiting ? Promise.all(entries) : (entries as (Entry | undefined)[]);
  }

  #mget(ids: string[]): Promise<(Buffer | null)[]> {
    const { link, coherence } = this.#parts;
    if (!coherence.inTouch) return Promise.resolve([]);
    const keys = ids.map((id) => this.#keys.keyOf(id));
    const names = this.#keys.isVersioned
      ? [...keys.map((key) => this.#keys.targetOf(key)), ...keys.map(fenceKey)]
      : keys;
    return link.call((client) => client.mgetBuffer(names));
  }

  #open(bytes: Buffer, fence: Buffer | null | undefined, tick: number): Entry | undefined | Promise<Entry | undefined> {
    try {
      const stored = decodeEntry(bytes);
      if (stored.epoch !== this.#parts.coherence.position.epoch) return undefined;
      if (this.#keys.isVersioned && stored.fence !== fence?.toString()) return undefined;
      const { ownGroups } = this.#space;
      const groups = stored.groups.length > 0 ? [...ownGroups, ...stored.groups] : ownGroups;
      const isCovered = this.#parts.markers.cover(groups, stored);
      if (isCovered === true && !stored.compressed) return this.#entryOf(stored, stored.payload, groups, tick);
      return this.#openLater(stored, isCovered, groups, tick).catch((error: unknown) => this.#miss(error));
    } catch (error) {
      return this.#miss(error);
    }
  }

  async #openLater(
    stored: StoredEntry,
    isCovered: boolean | Promise<boolean>,
    groups: readonly string[],
    tick: number,
  ): Promise<Entry | undefined> {
    if (!(await isCovered)) return undefined;
    return this.#entryOf(stored, stored.compressed ? await decompress(stored.payload) : stored.payload, groups, tick);
  }

  #entryOf(stored: StoredEntry, payload: Buffer, groups: readonly string[], tick: number): Entry {
    const { clockOffset } = this.#parts.coherence;
    const expiresAt = stored.expiresAt - clockOffset;
    const keptUntil = stored.kind === 'value' ? expiresAt + this.#space.settings.staleIfError : expiresAt;
    const lifetime = { softAt: stored.softAt - clockOffset, expiresAt, keptUntil };
    return new Entry(stored.kind, this.#snapshotOf(payload), groups, lifetime, tick);
  }

  #snapshotOf(payload: Buffer): Snapshot<unknown> {
    const { codec, settings } = this.#space;
    if (settings.local || settings.immutable) return codec.restore(payload);
    // Nothing keeps this value, so its first reader may have the one that was decoded to check it.
    const unread = [codec.decode(payload)];
    return { heapBytes: payload.length, read: () => (unread.length > 0 ? unread.pop() : codec.decode(payload)) };
  }

  #miss(error: unknown): undefined {
    if (error instanceof UnknownClassError || hasCode(error, 'UNAVAILABLE')) return;
    this.#space.report('an entry in Redis was ignored', error, 'CORRUPT_ENTRY');
  }
}
