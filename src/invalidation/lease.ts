import { ignore } from '../common/async.js';
import { Batcher } from '../common/batcher.js';
import { SingleFlight } from '../common/single-flight.js';
import { now, refineClockOffset } from '../common/time.js';
import { Notifier, waitUntil } from '../common/waiting.js';
import { type Coordinator, LEASE_MS, type LogEntry } from './coordinator.js';
import { type Eviction, hasReached, type Position } from './eviction.js';
import type { EvictionHistory } from './history.js';
import { LeasePolicy } from './lease-policy.js';
import { EvictionLog } from './log.js';
import { topicCode, topicOf, topicsOf } from './topics.js';

// The holder gives its lease up a little before writers stop waiting for it, in case clocks run at different rates.
const TRUSTED_MS = LEASE_MS * 0.95;
/** Counted in heartbeats, not time, so that a process that was paused does not blame its subscription. */
const BEATS_UNTIL_DEAF = 3;
const BEATS_TO_SUBSCRIBE = 6;

type SyncOutcome = 'current' | 'behind' | 'recovering' | 'failed';

/**
 * Keeps one instance up to date with the log of evictions. A read needs every eviction that was confirmed before it
 * began. It gets them by a sync, which is one round trip, unless the instance holds a lease: then writers wait until it
 * has acknowledged or its lease has run out, so its memory is never behind a confirmed write.
 */
export class Lease {
  /** Until this time on the monotonic clock, a read needs no sync. */
  trustedUntil = -Infinity;
  /** The last sync failed. Memory is kept, but not served until the log has been read. */
  isCutOff = false;
  /** When it was last known to have heard everything. */
  syncedAt = -Infinity;
  isSubscribed = false;
  clockOffset = Date.now() - now();
  /** How often the connection to the coordinator has been lost. */
  disturbances = 0;
  /** So many of `#topics`, from the first on, were named by a sync that has been answered. */
  coveredTopics = 0;
  readonly log: EvictionLog;
  readonly policy: LeasePolicy;
  readonly changes = new Notifier();
  /** False from a lost connection to the next sync, since the coordinator may be on another server by then. */
  #isOriented = false;
  #isRecovering = false;
  /** It is still cut off, but a sync has been answered, so reads ask again. */
  #isAnswering = false;
  #hasLeft = false;
  /** Each with its place in the order in which they were added. */
  readonly #topics = new Map<string, number>();
  #topicCodes = '';
  #requests = 0;
  /** Replies to requests up to this one grant no lease, and do not end being cut off. */
  #voidUpTo = 0;
  #leaseAskedAt = -Infinity;
  /** The subscription must deliver the entry `owed` within a few heartbeats. */
  readonly #subscription = { delivered: 0, owed: 0, lateBeats: 0, countsFrom: Infinity };
  readonly #running = new SingleFlight<Promise<void>>();
  /** The reads of one turn of the event loop share a sync. One that is already under way would not do for them. */
  readonly #waitingReads = new Batcher<void, void>({
    send: () => this.#syncForReads().then(() => []),
    maxWeight: Number.MAX_SAFE_INTEGER,
    eager: true,
  });

  constructor(
    private readonly coordinator: Coordinator,
    private readonly history: EvictionHistory,
    isAllowed: boolean,
    /** Gives the coordinator evictions that it has lost. */
    private readonly resend: (evictions: Eviction[]) => Promise<void>,
    private readonly onFailure: (error: unknown) => void,
  ) {
    this.policy = new LeasePolicy(isAllowed);
    this.log = new EvictionLog(history, (entry) => this.#acknowledge(entry));
  }

  /** Whether the coordinator's server may be read: it is known not to have gone back to an older state. */
  get trustsCoordinator(): boolean {
    return this.#isOriented && !this.#isRecovering && !this.isCutOff;
  }

  get isRecovering(): boolean {
    return this.#isRecovering;
  }

  /** Resolves once everything that was confirmed before this call has been applied, or the instance is cut off. */
  catchUp(): Promise<void> {
    this.policy.wasUsed = true;
    this.policy.noticeFreeze();
    if (this.coordinator.timeout === 0) this.#cutOff();
    if (!this.#hasLeft && (!this.isCutOff || this.#isAnswering))
      return this.#waitingReads.enqueue().replies.then(ignore);
    // Only the heartbeat finds out whether Redis is back, so that no read waits twice. A sync that was sent before
    // this read may lack a write that the read must see, so it must not make memory count again.
    this.#giveUp();
    return Promise.resolve();
  }

  /** Resolves true once the log has been applied up to the position. */
  async reach(target: Position): Promise<boolean> {
    while (!hasReached(this.log.position, target) && (await this.#sync()) === 'behind');
    return hasReached(this.log.position, target);
  }

  /** Adds the groups' topics to the lease. False until a sync has followed, since no writer waited for them so far. */
  cover(groups: readonly string[]): boolean {
    let isCovered = true;
    for (const group of groups) {
      const topic = topicOf(group);
      if (!this.#topics.has(topic)) {
        this.#topics.set(topic, this.#topics.size);
        this.#topicCodes += `${topicCode(topic)},`;
        this.#giveUp();
      }
      isCovered &&= this.#topics.get(topic)! < this.coveredTopics;
    }
    return isCovered;
  }

  /** Call it four times a lease, while the coordinator can be reached. */
  beat(): void {
    this.policy.beat();
    if (!this.policy.isIdle) this.#checkSubscription();
    if (!this.trustsCoordinator || (this.policy.wantsLease && this.isSubscribed)) void this.syncInBackground();
  }

  syncInBackground(): Promise<void> {
    return this.#running.run('sync', async () => {
      while ((await this.#sync()) === 'behind');
    });
  }

  onSubscribed(): void {
    this.isSubscribed = true;
    Object.assign(this.#subscription, { lateBeats: 0, owed: 0, countsFrom: this.#requests });
    void this.#sync().then(() => this.changes.notify());
  }

  onUnsubscribed(): void {
    this.isSubscribed = false;
    this.#subscription.lateBeats = 0;
  }

  /** The lease that is running stays valid: writers wait for it, or for any that a new server does not know of. */
  onDisturbed(): void {
    this.disturbances++;
    this.#isOriented = false;
  }

  /** An entry from the subscription. */
  receive(entry: LogEntry): void {
    const [, epoch, seq, time] = entry;
    if (epoch === this.log.position.epoch) this.#subscription.delivered = Math.max(this.#subscription.delivered, seq);
    if (this.#concerns(entry)) this.policy.heard(time - this.clockOffset);
    if (this.offer(entry)) return;
    // Even an idle instance learns of a pause, to report it and to give it back to a Redis that loses it.
    if (!this.policy.isIdle || entry[5].some((eviction) => eviction?.[0] === 'pauses')) void this.syncInBackground();
  }

  /** Applies an entry if it is the next one. False if it takes a sync to get that far. */
  offer(entry: LogEntry): boolean {
    return this.#isOriented && !this.#hasLeft && this.log.append(entry);
  }

  /** Gives the lease up at once, so that no writer waits for it. */
  leave(): Promise<unknown> {
    this.#hasLeft = this.isCutOff = true;
    this.#giveUp();
    this.history.reset();
    this.changes.notify();
    return this.coordinator.leave();
  }

  async #syncForReads(): Promise<void> {
    const deadline = now() + this.coordinator.timeout;
    let outcome: SyncOutcome;
    do {
      outcome = await this.#sync();
      if (outcome === 'recovering') await waitUntil(() => !this.#isRecovering, [deadline - now()], this.changes);
    } while (outcome !== 'current' && outcome !== 'failed' && now() < deadline);
    if (outcome !== 'current') this.#cutOff();
  }

  /** One round trip: reports how far this instance has heard, applies what it missed, and renews or drops the lease. */
  async #sync(): Promise<SyncOutcome> {
    // A request that cannot be sent must not cost the lease, which writers go on waiting for.
    if (this.#hasLeft || this.coordinator.timeout === 0) return 'failed';
    const wantsLease = this.policy.wantsLease && this.isSubscribed;
    if (wantsLease) this.#leaseAskedAt = now();
    else this.#giveUp();
    const [count, disturbances, askedAt, topics] = [++this.#requests, this.disturbances, now(), this.#topics.size];
    try {
      const request = { count, topics: wantsLease ? this.#topicCodes : '', pauses: this.history.pauses.text };
      const reply = await this.coordinator.sync(this.log.heard, request);
      if (this.#hasLeft || disturbances !== this.disturbances) return 'failed';
      this.history.applyPauses(reply.pauses);
      const { lacksAfter } = reply;
      if (lacksAfter !== undefined) {
        await this.#running.run('resend', () => this.log.resendAfter(lacksAfter, this.resend));
        return 'behind';
      }

      const before = this.log.heard;
      this.clockOffset = refineClockOffset(this.clockOffset, reply.time, askedAt);
      this.#isRecovering = reply.isRecovering;
      if (!this.log.catchUp(reply)) return 'behind';
      this.#isOriented = true;
      if (reply.epoch !== before.epoch || reply.term !== before.term || count > this.#subscription.countsFrom) {
        Object.assign(this.#subscription, { delivered: this.log.position.seq, owed: 0, countsFrom: Infinity });
      }
      if (reply.isRecovering) return 'recovering';

      this.syncedAt = Math.max(this.syncedAt, askedAt);
      this.coveredTopics = Math.max(this.coveredTopics, topics);
      if (count > this.#voidUpTo) {
        if (wantsLease) this.trustedUntil = askedAt + TRUSTED_MS;
        if (this.isCutOff) this.history.onReconnected();
        this.isCutOff = false;
      }
      this.#isAnswering = this.isCutOff;
      return this.isCutOff ? 'behind' : 'current';
    } catch (error) {
      this.onFailure(error);
      return 'failed';
    } finally {
      this.changes.notify();
    }
  }

  #giveUp(): void {
    this.trustedUntil = -Infinity;
    this.#voidUpTo = this.#requests;
  }

  #cutOff(): void {
    if (now() < this.trustedUntil) return;
    this.isCutOff = true;
    this.#isAnswering = false;
    this.#giveUp();
  }

  #concerns([, , , , writer, evictions]: LogEntry): boolean {
    if (writer === this.coordinator.instance) return false;
    // By code, since that is what the writer goes by.
    return [...(topicsOf(evictions) ?? [''])].some((topic) => !topic || this.#topicCodes.includes(topicCode(topic)));
  }

  #acknowledge(entry: LogEntry): void {
    const [, epoch, seq, time, writer] = entry;
    const mayBeAwaited = time - this.clockOffset < this.#leaseAskedAt + 2 * LEASE_MS;
    if (mayBeAwaited && this.#concerns(entry)) this.coordinator.acknowledge(writer, { epoch, seq });
  }

  // An instance that cannot hear must not renew its lease, or every write would wait for its next sync.
  #checkSubscription(): void {
    const subscription = this.#subscription;
    if (this.isSubscribed && subscription.delivered >= subscription.owed) {
      subscription.owed = subscription.countsFrom === Infinity ? this.log.position.seq : 0;
      subscription.lateBeats = 0;
    } else if (++subscription.lateBeats >= (this.isSubscribed ? BEATS_UNTIL_DEAF : BEATS_TO_SUBSCRIBE)) {
      this.onUnsubscribed();
      this.coordinator.resubscribe();
    }
  }
}
