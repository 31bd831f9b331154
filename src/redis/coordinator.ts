import { setImmediate } from 'node:timers';
import { ignore } from '../common/async.js';
import {
  type Coordinator,
  type Heard,
  isCoordinatorMessage,
  type LogEntry,
  type Receipt,
  type SyncReply,
  type SyncRequest,
} from '../invalidation/coordinator.js';
import { type Eviction, groupsOf, type Position } from '../invalidation/eviction.js';
import type { FleetInvalidator } from '../invalidation/fleet-invalidator.js';
import { BEAT_MS } from '../invalidation/lease-policy.js';
import { topicCode, topicsOf } from '../invalidation/topics.js';
import type { Channel } from './channel.js';
import type { RedisArgument, Script } from './client.js';
import type { RedisConnection } from './connection.js';
import { PUBLISH, REPLACE_PAUSES, SYNC } from './coordinator-scripts.js';
import type { Eraser } from './eraser.js';
import { coordinatorKey, logKey, tagVersionKey } from './keys.js';

/** Undefined if any of them is damaged. */
export function parseLog(texts: readonly string[]): LogEntry[] | undefined {
  try {
    const entries = texts.map((text) => JSON.parse(text) as unknown);
    const isEntry = (entry: unknown): entry is LogEntry => isCoordinatorMessage(entry) && entry[0] === 'evicted';
    return entries.every(isEntry) ? entries : undefined;
  } catch {
    return undefined;
  }
}

type SyncFields = [number, number, number, number, number, number, number, number, number, string[] | null, string];
type ReceiptFields = [epoch: number, seq: number, time: number, [string, number][], number, recoverUntil: number];

/** The coordinator as one small Redis hash, a capped list and a pub/sub channel. */
export class RedisCoordinator implements Coordinator {
  readonly instance: string;
  readonly #key: string;
  readonly #owed = new Map<string, Position>();
  /** Only a connection's first call may name a new server. A later one could undo a newer instance's word. */
  #connections = 1;
  #introduced = 0;

  constructor(
    private readonly connection: RedisConnection,
    private readonly channel: Channel,
    private readonly eraser: Eraser,
  ) {
    this.instance = channel.instance;
    this.#key = coordinatorKey(connection.prefix);
    connection.on('disturbed', () => this.#connections++);
  }

  get timeout(): number {
    return this.connection.isDown ? 0 : this.connection.timeout;
  }

  ready(): Promise<void> {
    return this.connection.ready();
  }

  async sync(heard: Heard, { count, topics, pauses: known }: SyncRequest): Promise<SyncReply> {
    const hasOwnAof = this.connection.serverOf(this.#key)?.hasOwnAof ? 1 : 0;
    const args = [heard.time, heard.keptAfter, heard.resentTo, count, topics, known, hasOwnAof];
    const [epoch, seq, term, previousTerm, base, entryTime, time, recoverUntil, lacksAfter, texts, pauses] =
      await this.#run<SyncFields>(SYNC, heard, [], args);
    return {
      ...{ epoch, seq, term, previousTerm, base, entryTime, time, pauses },
      isRecovering: recoverUntil > 0,
      lacksAfter: lacksAfter < 0 ? undefined : lacksAfter,
      entries: texts ? parseLog(texts) : undefined,
    };
  }

  async publish(heard: Heard, evictions: readonly Eviction[]): Promise<Receipt> {
    const groups = new Set(evictions.flatMap(groupsOf));
    const versions = Array.from(groups, (group) => tagVersionKey(this.connection.prefix, group));
    const topics = topicsOf(evictions);
    const { unlinks, reservations, reservedMs, filters } = this.eraser.remainderOf(evictions);
    const keys = [...filters, ...reservations.keys(), ...versions, ...unlinks];
    const args = [
      JSON.stringify(evictions),
      topics ? Array.from(topics, topicCode).join() : '*',
      filters.length,
      reservedMs,
    ];
    const reply = await this.#run<ReceiptFields | string>(PUBLISH, heard, keys, [...args, ...reservations.values()]);
    if (typeof reply === 'string')
      return this.eraser.admitAll(evictions, reply).then(() => this.publish(heard, evictions));
    const [epoch, seq, time, holders, unknownLeasesMs, recoverUntil] = reply;
    const entry: LogEntry = ['evicted', epoch, seq, time, this.instance, evictions];
    return { entry, holders, unknownLeasesMs, isRecovering: recoverUntil > 0 };
  }

  replacePauses(heard: Heard, revision: number, list: string): Promise<string> {
    return this.#run<string>(REPLACE_PAUSES, heard, [], [revision, list]);
  }

  /** One message per writer and tick: a position covers all before it. */
  acknowledge(writer: string, heard: Position): void {
    if (this.#owed.size === 0) setImmediate(() => this.#sendAcknowledgements());
    this.#owed.set(writer, heard);
  }

  resubscribe(): void {
    this.channel.open();
  }

  leave(): Promise<unknown> {
    return Promise.all([
      this.connection.call((client) => client.hdel(this.#key, `@${this.instance}`)).catch(ignore),
      this.channel.send(this.channel.everyone, ['left', this.instance]),
    ]);
  }

  async #run<T>(script: Script, heard: Heard, keys: string[], args: RedisArgument[]): Promise<T> {
    const { connection } = this;
    // The server is not known before the first answer.
    if (!connection.isUp && !connection.isDown) await connection.call(() => Promise.resolve());
    const current = this.#connections;
    const server = [connection.serverOf(this.#key)?.runId ?? '', Number(this.#introduced !== current)];
    const reply = await connection.run<T>(
      script,
      [this.#key, logKey(connection.prefix), ...keys],
      [this.instance, this.channel.everyone, heard.epoch, heard.seq, heard.term, heard.entryTime, ...server, ...args],
    );
    this.#introduced = current;
    return reply;
  }

  #sendAcknowledgements(): void {
    for (const [writer, { epoch, seq }] of this.#owed) {
      void this.channel.send(this.channel.channelOf(writer), ['acknowledged', epoch, seq, this.instance]);
    }
    this.#owed.clear();
  }
}

/** Keeps an instance in the fleet: subscribed, in step, and with nothing left to replay. Gives a function that stops it. */
export function startHeartbeat(
  connection: RedisConnection,
  channel: Channel,
  invalidator: FleetInvalidator,
): () => void {
  const { lease } = invalidator;
  const reconnect = (): void => {
    void invalidator.replay();
    if (!connection.isUp) return;
    if (!channel.isOpen) channel.open();
    void lease.syncInBackground();
  };
  const beat = (): void => {
    if (!connection.isUp) return lease.policy.beat();
    void invalidator.replay();
    if (!channel.isOpen && !invalidator.isIdle) channel.open();
    lease.beat();
  };

  connection.on('up', reconnect);
  connection.on('serverUp', () => void invalidator.replay());
  connection.on('down', () => lease.changes.notify());
  connection.on('disturbed', () => {
    invalidator.onDisturbed();
    channel.close();
  });
  channel.on('subscribed', () => lease.onSubscribed());
  channel.on('unsubscribed', () => lease.onUnsubscribed());
  channel.on('message', (message) => isCoordinatorMessage(message) && invalidator.receive(message));
  const timer = setInterval(beat, BEAT_MS).unref();
  return () => clearInterval(timer);
}
