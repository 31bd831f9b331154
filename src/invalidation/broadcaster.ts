import { LRUCache } from 'lru-cache';
import { batchesOf } from '../common/arrays.js';
import { Batcher } from '../common/batcher.js';
import { now } from '../common/time.js';
import { Notifier, waitUntil } from '../common/waiting.js';
import { type Coordinator, RECOVERY_MS } from './coordinator.js';
import { type Eviction, hasReached, type Position } from './eviction.js';
import type { EvictionHistory } from './history.js';
import { LATE_MS } from './lease-policy.js';
import type { Lease } from './lease.js';
import { SlowHolders } from './slow-holders.js';

export const EVICTIONS_PER_MESSAGE = 256;
const MAX_INSTANCES = 4096;
const GONE: Position = { epoch: Infinity, seq: 0 };

/** Evictions that go into one message, and what is to be done as soon as they are logged. */
interface Step {
  readonly evictions: readonly Eviction[];
  readonly onLogged?: () => Promise<void>;
}

/** The writer's side of the lease protocol: publishes evictions, and waits for those who hold a lease on them. */
export class Broadcaster {
  readonly slowHolders = new SlowHolders();
  readonly #acknowledged = new LRUCache<string, Position>({ max: MAX_INSTANCES });
  readonly #acknowledgements = new Notifier();
  readonly #messages = new Batcher<Step, void>({
    send: (steps) => this.#publish(steps).then(() => []),
    weightOf: ({ evictions }) => evictions.length,
    maxWeight: EVICTIONS_PER_MESSAGE,
  });

  constructor(
    private readonly coordinator: Coordinator,
    private readonly lease: Lease,
    private readonly history: EvictionHistory,
  ) {}

  /** Resolves once no instance can serve what was evicted. Rejects if the coordinator cannot be reached. */
  broadcast(evictions: readonly Eviction[], onLogged?: Step['onLogged']): Promise<unknown> {
    const steps = batchesOf(evictions, EVICTIONS_PER_MESSAGE).map((some, at, all): Step => ({
      evictions: some,
      onLogged: at === all.length - 1 ? onLogged : undefined,
    }));
    return this.#messages.addAll(steps);
  }

  /** Without a position: the instance has left, and reads nothing any more. */
  onAcknowledged(instance: string, position = GONE): void {
    if (this.#acknowledged.get(instance) !== GONE) this.#acknowledged.set(instance, position);
    this.#acknowledgements.notify();
  }

  /** Another server may give out the same numbers again. */
  onDisturbed(): void {
    this.#acknowledged.clear();
  }

  async #publish(steps: readonly Step[]): Promise<void> {
    const evictions = steps.flatMap((step) => step.evictions);
    const { lease } = this;
    const { entry, holders, unknownLeasesMs, isRecovering } = await this.coordinator.publish(
      lease.log.heard,
      evictions,
    );
    const position = { epoch: entry[1], seq: entry[2] };
    const waits: Promise<unknown>[] = holders.map(([instance, ms]) =>
      this.#awaitHolder(instance, position, ms, steps.length),
    );
    if (unknownLeasesMs > 0) waits.push(waitUntil(() => false, [unknownLeasesMs]));
    if (!lease.offer(entry)) waits.push(lease.reach(position));
    for (const { onLogged } of steps) if (onLogged) waits.push(onLogged());
    await Promise.all(waits);
    // Instances that are still on the old server may be renewing their leases there.
    if (isRecovering) {
      await lease.syncInBackground();
      await waitUntil(() => !lease.isRecovering, [RECOVERY_MS], lease.changes);
    }
    if (hasReached(lease.log.position, position)) return;
    this.history.apply(evictions);
    this.history.doubtPuts();
  }

  /** The first deadline is judged after pending replies, so a stall of this process blames nobody else. */
  async #awaitHolder(instance: string, position: Position, leaseMs: number, writes: number): Promise<void> {
    const hasHeard = (): boolean => this.#hasHeard(instance, position);
    const startedAt = now();
    if (await waitUntil(hasHeard, [Math.min(leaseMs, LATE_MS)], this.#acknowledgements)) return;
    if (leaseMs <= LATE_MS) return;
    await waitUntil(hasHeard, [Math.ceil(startedAt + leaseMs - now())], this.#acknowledgements);
    this.slowHolders.note(instance, writes, now() - startedAt);
  }

  #hasHeard(instance: string, target: Position): boolean {
    const heard = this.#acknowledged.get(instance);
    return heard !== undefined && hasReached(heard, target);
  }
}
