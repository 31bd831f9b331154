import { batchesOf } from '../common/arrays.js';
import { Deferred, ignore } from '../common/async.js';
import { CachewallError, causedBy } from '../common/errors.js';
import type { Events } from '../common/events.js';
import { SingleFlight } from '../common/single-flight.js';
import { now } from '../common/time.js';
import { waitUntil } from '../common/waiting.js';
import { Broadcaster, EVICTIONS_PER_MESSAGE } from './broadcaster.js';
import type { Coordinator, CoordinatorMessage } from './coordinator.js';
import { type Eviction, forReplay, type Position } from './eviction.js';
import { EvictionHistory } from './history.js';
import type { Invalidator, OnErased } from './invalidator.js';
import { Lease } from './lease.js';
import { RetryQueue } from './retry-queue.js';
import type { LeaseReport } from './slow-holders.js';

const JOIN_WAIT_MS = 3000;
/** All at once, a long queue could miss the deadline of a call on every try. */
const EVICTIONS_PER_REPLAY = 512;

export interface SharedEntries {
  /**
   * Removes from the shared store what the evictions name. It runs before anyone is told, so nobody reads it
   * back. It may leave the work to the coordinator, if that can do it in the same step as the telling.
   */
  erase(evictions: readonly Eviction[]): Promise<unknown>;
  /** False while the server that holds what it names is known to be down. */
  canErase(eviction: Eviction): boolean;
}

/** The invalidator of instances that share a Redis: delivers evictions, and keeps those that it could not deliver. */
export class FleetInvalidator implements Invalidator {
  readonly history = new EvictionHistory();
  readonly lease: Lease;
  readonly #broadcaster: Broadcaster;
  readonly #retries = new RetryQueue();
  readonly #running = new SingleFlight<Promise<void>>();
  /** An eviction waits to be sent to a server that can be read. Those for a server that is down hinder nothing. */
  #mustReplay = false;
  /** Deferred evictions that Redis has now, each with its wait to be acknowledged. */
  readonly #replayed = new Map<Eviction, Promise<void>>();

  constructor(
    private readonly coordinator: Coordinator,
    private readonly shared: SharedEntries,
    private readonly events: Events,
    allowsLease: boolean,
  ) {
    const report = (error: unknown): unknown => coordinator.timeout > 0 && events.report(error);
    this.lease = new Lease(coordinator, this.history, allowsLease, (lost) => this.#resend(lost), report);
    this.#broadcaster = new Broadcaster(coordinator, this.lease, this.history);
  }

  get instance(): string {
    return this.coordinator.instance;
  }

  get trustedUntil(): number {
    return this.lease.trustedUntil;
  }

  get isCutOff(): boolean {
    return this.lease.isCutOff;
  }

  get syncedAt(): number {
    return this.lease.syncedAt;
  }

  get isSynced(): boolean {
    return this.lease.trustsCoordinator && !this.#mustReplay;
  }

  /** Deferred evictions have reached Redis, but not yet every instance. */
  get isReplaying(): boolean {
    return this.#replayed.size > 0;
  }

  get isIdle(): boolean {
    return this.lease.policy.isIdle;
  }

  get position(): Position {
    return this.lease.log.position;
  }

  get clockOffset(): number {
    return this.lease.clockOffset;
  }

  get coveredTopics(): number {
    return this.lease.coveredTopics;
  }

  get deferredEvictions(): number {
    return this.#retries.size;
  }

  get leaseReport(): LeaseReport {
    const { policy, trustedUntil } = this.lease;
    const lease = policy.objection ?? (now() < trustedUntil ? 'held' : 'none');
    return { lease, slowedBy: this.#broadcaster.slowHolders.list() };
  }

  async ready(): Promise<void> {
    const { lease, coordinator } = this;
    await coordinator.ready();
    const hasJoined = (): boolean => coordinator.timeout === 0 || (lease.isSubscribed && lease.trustsCoordinator);
    await waitUntil(hasJoined, [JOIN_WAIT_MS], lease.changes);
    if (now() >= lease.trustedUntil) await lease.catchUp();
  }

  noteUse(): void {
    this.lease.policy.wasUsed = true;
  }

  catchUp(): Promise<void> {
    return this.lease.catchUp();
  }

  cover(groups: readonly string[]): boolean {
    return this.lease.cover(groups);
  }

  async evict(evictions: readonly Eviction[], onErased?: OnErased): Promise<boolean> {
    this.noteUse();
    // The first sync starts the history afresh, which would void a value that is on its way.
    if (!this.lease.trustsCoordinator) await this.catchUp();
    // Applied here at once, and again from the log. A put counts its key's evictions, so it must cause just one.
    this.history.apply(evictions.filter(([kind]) => kind !== 'put'));
    try {
      await this.#deliver(evictions, onErased);
      return true;
    } catch (error) {
      return this.#defer(evictions, error);
    }
  }

  replacePauses(revision: number, list: string): Promise<string> {
    return this.coordinator.replacePauses(this.lease.log.heard, revision, list);
  }

  receive(message: CoordinatorMessage): void {
    if (message[0] === 'evicted') this.lease.receive(message);
    else if (message[0] === 'recovered') void (this.lease.isRecovering && this.lease.syncInBackground());
    else if (message[0] === 'left') this.#broadcaster.onAcknowledged(message[1]);
    else this.#broadcaster.onAcknowledged(message[3], { epoch: message[1], seq: message[2] });
  }

  /** The connection to the coordinator was lost. */
  onDisturbed(): void {
    this.lease.onDisturbed();
    this.#broadcaster.onDisturbed();
  }

  /** Sends the deferred evictions whose servers are up. Those that fail again stay for the next call. */
  async replay(): Promise<void> {
    this.#noteBacklog();
    if (this.#mustReplay) await this.#running.run('replay', () => this.#replayAll());
    await Promise.all(new Set(this.#replayed.values()));
  }

  /** Makes a last try at what is deferred, and leaves the fleet. */
  async close(): Promise<void> {
    await this.replay();
    if (this.#retries.size > 0) {
      const message = `Closed with ${this.#retries.size} evictions unconfirmed: their entries may last until their ttl`;
      this.events.report(new CachewallError('EVICTION_DEFERRED', message));
    }
    await this.lease.leave();
  }

  /** Erases, then announces. */
  async #deliver(evictions: readonly Eviction[], onErased?: OnErased): Promise<void> {
    const { tick } = this.history;
    const { disturbances } = this.lease;
    await this.shared.erase(evictions);
    await this.#broadcaster.broadcast(evictions, onErased && (() => onErased(tick)));
    // If the server changed in between, the new one may have logged an eviction whose erasure it lacks.
    if (disturbances !== this.lease.disturbances) await this.#deliver(evictions.map(forReplay));

    // A put that was announced first cannot know of this write, yet may have taken the key after it.
    const raced = evictions.filter((eviction) => this.#wasPutSince(tick, eviction)).map(forReplay);
    if (raced.length === 0) return;
    await this.shared.erase(raced);
    await this.#broadcaster.broadcast(raced);
  }

  #wasPutSince(tick: number, eviction: Eviction): boolean {
    return (
      (eviction[0] === 'key' || eviction[0] === 'set') && this.history.putsSince(tick, eviction[1], eviction[2]) > 0
    );
  }

  async #defer(evictions: readonly Eviction[], cause: unknown): Promise<false> {
    const isHeldUpElsewhere = this.coordinator.timeout > 0 && evictions.some((each) => !this.shared.canErase(each));
    this.#retries.defer(evictions);
    this.history.apply(evictions);
    this.events.emit('deferredEvictions', { pending: this.#retries.size });
    this.events.report(causedBy(cause, 'EVICTION_DEFERRED', 'An eviction will be sent when Redis is back'));
    this.#mustReplay ||= !isHeldUpElsewhere;
    // Only the entry's own server is down, so the other instances can still be told to drop their copies.
    if (isHeldUpElsewhere) {
      const rest = evictions.some((each) => this.shared.canErase(each)) && this.replay();
      await Promise.all([rest, this.#broadcaster.broadcast(evictions.map(forReplay)).catch(ignore)]);
    }
    return false;
  }

  #takeUnsent(most: number): Eviction[] {
    return this.#retries.take(most, (eviction) => !this.#replayed.has(eviction) && this.shared.canErase(eviction));
  }

  #noteBacklog(): void {
    this.#mustReplay = this.#takeUnsent(1).length > 0;
  }

  async #replayAll(): Promise<void> {
    while (this.#mustReplay && (await this.#replayBatch(this.#takeUnsent(EVICTIONS_PER_REPLAY))));
  }

  /** Resolves true once Redis has them. Reads stay off Redis until it has all, so no batch waits for acknowledgements. */
  #replayBatch(evictions: readonly Eviction[]): Promise<boolean> {
    const isLogged = new Deferred<boolean>();
    let hasEnded = false;
    const onLogged = (): Promise<void> => {
      // The batch's last message may be logged after an earlier one has failed.
      if (!hasEnded) for (const eviction of evictions) this.#replayed.set(eviction, ended);
      this.#noteBacklog();
      return Promise.resolve(isLogged.resolve(true));
    };
    const ended: Promise<void> = this.#deliver(evictions, onLogged)
      .then(() => {
        this.#retries.delivered(evictions);
        this.events.emit('deferredEvictions', { pending: this.#retries.size });
      })
      .catch((error: unknown) => void this.events.report(error))
      .finally(() => {
        hasEnded = true;
        for (const eviction of evictions) this.#replayed.delete(eviction);
        this.#noteBacklog();
        isLogged.resolve(false);
      });
    return isLogged.promise;
  }

  /** Repeats evictions that a failover lost. Lease holders have heard them already, so nobody is waited for. */
  async #resend(lost: Eviction[]): Promise<void> {
    // The filter that a lost announcement spoke of may be lost too.
    const evictions = lost.map((each): Eviction => (each[0] === 'filter' ? ['unfilter', each[1]] : forReplay(each)));
    this.#retries.defer(evictions.filter((eviction) => !this.shared.canErase(eviction)));
    for (const some of batchesOf(evictions, EVICTIONS_PER_MESSAGE)) {
      await this.shared.erase(some.filter((eviction) => this.shared.canErase(eviction)));
      await this.coordinator.publish(this.lease.log.heard, some);
    }
  }
}
