import { EventEmitter } from 'node:events';
import slotOf from 'cluster-key-slot';
import type { Redis } from 'ioredis';
import { Deferred, ignore } from '../common/async.js';
import { CachewallError } from '../common/errors.js';
import { pause, within } from '../common/time.js';
import { evaluate, type RedisArgument, type Script, unlessRefused } from './client.js';
import { Endpoint, type RedisTarget } from './endpoint.js';
import type { ServerIdentity } from './probe.js';
import {
  CONNECT_WAIT_MS,
  type ConnectionState,
  type Send,
  ServerConnection,
  type ServerListener,
  type ServerSettings,
} from './server-connection.js';
import { SlotMap } from './slot-map.js';

export type { ServerIdentity };

export interface ConnectionOptions {
  /** Every key starts with this and a colon. */
  prefix: string;
  /** The deadline of each call, in milliseconds. */
  timeout: number;
  /** The key whose server is the home server. Without it, what is said of that server holds of all masters together. */
  homeKey?: (prefix: string) => string;
}

interface ConnectionEvents {
  /** The home server's breaker opened. */
  down: [CachewallError];
  /** The home server is connected: for the first time, again, or in place of another. */
  up: [];
  /** The home server's breaker closed. It follows `up`. */
  recovered: [];
  /** The home server's connection was lost or its key has moved, so the newest writes may be gone. No call precedes it. */
  disturbed: [];
  /** Any master can be used, for the first time or again. */
  serverUp: [ServerIdentity];
  /** Any master's breaker opened, or it is no longer a master. */
  serverDown: [];
  /** Something to report: why a server is down, once for each outage and for each diagnosis. */
  failure: [CachewallError];
  /** A server that is up has refused a command. */
  refusal: [];
}

const MAX_REDIRECTIONS = 16;
const TRY_AGAIN_PAUSE_MS = 20;
const REDIRECTION = /^(MOVED|ASK) (\d+) (.*):(\d+)$/;

/**
 * The connections to one Redis: a server, a Sentinel's primary, or the masters of a Cluster, which it finds out when it
 * connects. Each call goes to the server of its key, under that server's own deadline and breaker.
 * Every failure is a CachewallError with the code `UNAVAILABLE`.
 */
export class RedisConnection extends EventEmitter<ConnectionEvents> {
  /** What every key starts with, ending in a colon. */
  readonly prefix: string;
  readonly timeout: number;
  readonly endpoint: Endpoint;
  /** Whether the keys of a command must share a slot. True until the server has shown otherwise. */
  hasSlots = true;
  readonly #settings: ServerSettings;
  readonly #homeSlot: number | undefined;
  /** The endpoint itself, unless it has led to a Cluster. Exactly one of these two is set. */
  #single: ServerConnection | undefined;
  #slots: SlotMap | undefined;
  readonly #topologyKnown = new Deferred<void>();
  #isTopologyKnown = false;
  #state: ConnectionState = 'connecting';
  #failure = new CachewallError('UNAVAILABLE', 'Redis is not connected yet');
  // What listeners have been told.
  #homes: ServerConnection[] = [];
  #masterStates = new Map<ServerConnection, ConnectionState>();
  #hasBeenUp = false;
  #owesRecovered = false;
  readonly #reported = new WeakSet<CachewallError>();

  constructor(target: RedisTarget, { prefix, timeout, homeKey }: ConnectionOptions) {
    super();
    this.endpoint = new Endpoint(target);
    this.prefix = `${this.endpoint.keyPrefix}${prefix}:`;
    this.timeout = timeout;
    this.#settings = { endpoint: this.endpoint, prefix: this.prefix, timeout };
    this.#homeSlot = homeKey && slotOf(homeKey(this.prefix));
    if (this.endpoint.isClusterClient) void this.#followCluster().refresh();
    else this.#single = new ServerConnection(this.#settings, this.#listener);
  }

  get db(): number {
    return this.endpoint.db;
  }

  get isUp(): boolean {
    return this.#state === 'up';
  }

  /** True while the home server's breaker is open: its calls fail at once. */
  get isDown(): boolean {
    return this.#state === 'down' || this.#state === 'closed';
  }

  isDownFor(key: string): boolean {
    const state = this.masterOf(key)?.state;
    return state ? state === 'down' || state === 'closed' : this.#isTopologyKnown;
  }

  /** Whether a call failed because its server is down, which the `failure` event has told of already. */
  isOutage(error: unknown): boolean {
    return this.#state === 'closed' || this.#reported.has(error as CachewallError);
  }

  /** Resolves once each master is connected, or has been found unreachable. */
  ready(): Promise<void> {
    return this.#settled(Math.max(CONNECT_WAIT_MS, this.timeout));
  }

  /** Keys may share a command only if this is the same for them. */
  slotOf(key: string): number {
    return this.hasSlots ? slotOf(key) : 0;
  }

  /** The server that holds a key, while it is up. */
  serverOf(key: string): ServerIdentity | undefined {
    const server = this.masterOf(key);
    return server?.state === 'up' ? server.facts!.identity : undefined;
  }

  /** The masters that are up. */
  servers(): ServerIdentity[] {
    return this.masters().flatMap(({ state, facts }) => (state === 'up' ? facts!.identity : []));
  }

  /** Every master, up or not, for commands that have no key. */
  masters(): ServerConnection[] {
    return this.#single ? [this.#single] : this.#slots!.masters;
  }

  masterOf(key: string): ServerConnection | undefined {
    return this.#single ?? this.#slots!.ownerOf(slotOf(key));
  }

  /** Sends commands to the server that holds `key`, or to the home server. They are sent again if it redirects them. */
  call<T>(send: Send<T>, key?: string | Buffer): Promise<T> {
    if (!this.hasSlots && this.#single) return this.#single.call(send);
    return this.#route(send, key === undefined ? this.#homeSlot : slotOf(key), MAX_REDIRECTIONS);
  }

  /**
   * Sends a read for each key, in one write to the master that they are thought to share. If it refuses any, as for a slot
   * that has moved, each is sent again by itself.
   */
  async readEach<T>(keys: readonly string[], read: (client: Redis, key: string) => Promise<T>): Promise<T[]> {
    const together: Send<T[] | undefined> = (client, { writes }) =>
      unlessRefused(Promise.all(writes.together(() => keys.map((key) => read(client, key)))));
    const alone = (key: string): Promise<T> => this.call((client) => read(client, key), key);
    return (await this.call(together, keys[0])) ?? Promise.all(keys.map(alone));
  }

  /** Gives the answers of the masters that are up. Rejects if none is, or if one refuses. */
  async callEach<T>(send: Send<T>): Promise<T[]> {
    await this.#settled(this.timeout);
    const ask = (master: ServerConnection): Promise<T[]> =>
      master.call(send).then(
        (answer) => [answer],
        (error: CachewallError) => (master.state === 'up' ? Promise.reject(error) : []),
      );
    const answers = (await Promise.all(this.masters().map(ask))).flat(1);
    if (answers.length === 0) throw this.#failure;
    return answers;
  }

  /** Runs a script. Strings in its reply arrive as text. */
  run<T>(script: Script, keys: readonly string[], args: readonly RedisArgument[] = []): Promise<T> {
    return this.call((client) => evaluate<T>(client, script, 'text', keys, args), keys[0]);
  }

  /** Runs a script. Strings in its reply arrive as Buffers. */
  runBinary<T>(script: Script, keys: readonly string[], args: readonly RedisArgument[] = []): Promise<T> {
    return this.call((client) => evaluate<T>(client, script, 'binary', keys, args), keys[0]);
  }

  /** Opens a further connection to the home server, to subscribe on. It does not reconnect, and the caller closes it. */
  newClient(): Redis | undefined {
    const home = this.#serverAt(this.#homeSlot);
    if (!home || this.#state === 'closed') return undefined;
    const client = this.endpoint.newClient(home.node);
    this.endpoint.signIn(client, home.node).then(
      () => (client.status === 'wait' ? client.connect().catch(ignore) : undefined),
      () => client.disconnect(),
    );
    return client;
  }

  /** An error that is safe to log. */
  explain(error: unknown, summary?: string): CachewallError {
    return this.endpoint.explain(error, summary);
  }

  close(): void {
    this.#state = 'closed';
    this.#failure = new CachewallError('UNAVAILABLE', 'The connection to Redis has been closed');
    this.#endWaitForTopology();
    this.#single?.close();
    this.#slots?.close();
  }

  /** With no slot, any master will do. */
  #serverAt(slot: number | undefined): ServerConnection | undefined {
    if (slot !== undefined) return this.#single ?? this.#slots!.ownerOf(slot);
    return this.masters().find(({ state }) => state === 'up') ?? this.masters()[0];
  }

  /** `importer` is the master that a slot is on its way to, once its owner has answered ASK. */
  #route<T>(send: Send<T>, slot: number | undefined, tries: number, importer?: ServerConnection): Promise<T> {
    const again = (): Promise<T> => this.#route(send, slot, tries, importer);
    if (!this.#isTopologyKnown) return this.#awaitTopology(this.timeout).then(again);
    const server = importer ?? this.#serverAt(slot);
    if (!server) return Promise.reject(this.#slots!.failure ?? this.#failure);
    if (server.state === 'connecting') return server.settled(this.timeout).then(again);
    this.#slots?.noteUse();
    const sendAsking: Send<T> = (client) =>
      Promise.all([client.asking(), send(client, server)]).then(([, reply]) => reply);
    return server.call(importer ? sendAsking : send, ({ message }) => {
      if (tries === 0 || this.#state === 'closed') return undefined;
      const retry = (at?: ServerConnection): Promise<T> => this.#route(send, slot, tries - 1, at);
      if (message.startsWith('TRYAGAIN')) return pause(TRY_AGAIN_PAUSE_MS).then(() => retry());
      const [, kind, named, host, port] = REDIRECTION.exec(message) ?? [];
      if (!kind) return undefined;
      const slots = this.#slots ?? this.#followCluster(server);
      const target = slots.serverAt(host!, Number(port), server);
      if (kind === 'ASK') return retry(target);
      // The endpoint is a proxy, and this connection ends at a server that is no longer behind it.
      if (target === server) return void server.client.disconnect(true);
      slot = Number(named);
      slots.move(slot, target);
      // What was meant for the home server may rest on what its sender knew of that server.
      return slot === this.#homeSlot && !importer ? undefined : retry();
    });
  }

  async #settled(ms: number): Promise<void> {
    await this.#awaitTopology(ms);
    await Promise.all(this.masters().map((master) => master.settled(ms)));
  }

  async #awaitTopology(ms: number): Promise<void> {
    if (!this.#isTopologyKnown) await within(ms, this.#topologyKnown.promise);
    if (this.#isTopologyKnown) return;
    const reason = `no answer within ${ms} ms of connecting`;
    if (this.#single) return void this.#single.openBreaker(reason);
    this.#slots!.failure = this.explain(reason);
    this.#announce();
  }

  #endWaitForTopology(): void {
    this.#isTopologyKnown = true;
    this.#topologyKnown.resolve();
  }

  /** From here on each master has a connection of its own. `entry` is the endpoint, if it was one of the nodes. */
  #followCluster(entry?: ServerConnection): SlotMap {
    const slots = (this.#slots = new SlotMap(this.#settings, this.#listener, () => this.#announce()));
    this.#single = undefined;
    if (entry) slots.adopt({ ranges: entry.facts?.ranges ?? [], from: entry });
    entry?.retire();
    return slots;
  }

  readonly #listener: ServerListener = {
    onChange: (server) => {
      if (server === this.#single && server.state === 'up') {
        const { hasSlots, ranges = [] } = server.facts!;
        this.hasSlots = hasSlots;
        // A lone node is left at the address that was given, since the one it announces may be out of reach.
        const nodes = new Set(ranges.flatMap(([, , ...nodes]) => nodes.map(([host, port]) => `${host}:${port}`)));
        if (nodes.size > 1) this.#followCluster(server);
      }
      if (server.state === 'down') void this.#slots?.refresh();
      this.#announce();
    },
    onLoss: (server) => void (this.#homes.includes(server) && this.emit('disturbed')),
    onRefusal: () => void this.emit('refusal'),
  };

  /** Brings the state up to date with the servers', and emits what has changed. */
  #announce(): void {
    if (this.#state === 'closed') return;
    this.#endWaitForTopology();
    const masters = this.masters();
    const homes = this.#homeSlot === undefined ? masters : [this.#serverAt(this.#homeSlot) ?? []].flat();
    const hasMoved = homes.length !== this.#homes.length || homes.some((home) => !this.#homes.includes(home));
    const failure = homes.length > 0 ? homes.find(({ state }) => state === 'down')?.failure : this.#slots!.failure;
    const [wasUp, masterStates] = [this.isUp && !hasMoved, this.#masterStates];
    this.#state = failure ? 'down' : homes.every(({ state }) => state === 'up') ? 'up' : 'connecting';
    this.#failure = failure ?? this.#failure;
    this.#homes = homes;
    this.#masterStates = new Map(masters.map((master) => [master, master.state]));

    if (hasMoved && this.#hasBeenUp) this.emit('disturbed');
    for (const error of [this.#slots?.failure, ...masters.map(({ state, failure }) => state === 'down' && failure)]) {
      if (error && !this.#reported.has(error) && this.#reported.add(error)) this.emit('failure', error);
    }
    for (const master of new Set([...masterStates.keys(), ...masters])) {
      const [before, state] = [masterStates.get(master), this.#masterStates.get(master)];
      if (state === before) continue;
      if (state === 'up') this.emit('serverUp', master.facts!.identity);
      else if (state === 'down' || before === 'up') this.emit('serverDown');
    }
    if (failure && !this.#owesRecovered) {
      this.#owesRecovered = true;
      this.emit('down', failure);
    } else if (this.isUp && !wasUp) {
      const hasRecovered = this.#owesRecovered;
      [this.#hasBeenUp, this.#owesRecovered] = [true, false];
      this.emit('up');
      if (hasRecovered) this.emit('recovered');
    }
  }
}
