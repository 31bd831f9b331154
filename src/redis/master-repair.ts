import type { Events } from '../common/events.js';
import { SingleFlight } from '../common/single-flight.js';
import { now, within } from '../common/time.js';
import type { LogEntry } from '../invalidation/coordinator.js';
import { forReplay } from '../invalidation/eviction.js';
import type { FleetInvalidator } from '../invalidation/fleet-invalidator.js';
import type { RedisConnection, ServerIdentity } from './connection.js';
import { ENTRIES_PER_READ, LIST_MASTERS } from './coordinator-scripts.js';
import { parseLog } from './coordinator.js';
import { coordinatorKey, logKey } from './keys.js';
import { type EntryCommands, EntryKeys } from './entry-commands.js';

/** A promoted replica, or a server that restarts from its AOF, is taken to lack no more than this of its last writes. */
export const MAX_LAG_MS = 30_000;
const MAX_AWAY_NODES = 64;

/**
 * On Cluster, most entries are on other servers than the coordinator. When one of those is replaced or restarted, it may
 * hold entries whose erasure it has lost. So it is not read until the log's keys have been erased on it once more.
 */
export class MasterRepair {
  /** Each with the number of the repair that made it readable. */
  #repaired = new WeakMap<ServerIdentity, number>();
  #repairs = 0;
  readonly #running = new SingleFlight<Promise<void>>();
  readonly #key: string;

  constructor(
    private readonly connection: RedisConnection,
    private readonly commands: EntryCommands,
    private readonly invalidator: FleetInvalidator,
    private readonly events: Events,
  ) {
    this.#key = coordinatorKey(connection.prefix);
    const repairIfNeeded = (): void =>
      void (this.isPending && invalidator.lease.trustsCoordinator && this.#repairAll());
    connection.on('serverUp', repairIfNeeded);
    // The coordinator may have been lost, and its list of masters with it.
    invalidator.history.listen({ onReset: () => (this.#repaired = new WeakMap()) });
    invalidator.lease.changes.listeners.add(repairIfNeeded);
  }

  /** Whether a master is up that may not be read yet. */
  get isPending(): boolean {
    const { connection } = this;
    return connection.hasSlots && connection.servers().some((server) => !this.#repaired.has(server));
  }

  /** Reads from the servers that hold the keys. Gives nothing for a key whose server may not be read yet. */
  read<T>(keys: readonly string[], send: () => Promise<T[]>): Promise<(T | undefined)[]> {
    return this.connection.hasSlots ? this.#readIfRepaired(keys, send) : send();
  }

  async #readIfRepaired<T>(keys: readonly string[], send: () => Promise<T[]>): Promise<(T | undefined)[]> {
    const { connection } = this;
    let repairs = Infinity;
    const isRepaired = (key: string): boolean => this.#repaired.get(connection.serverOf(key)!)! <= repairs;
    let wasRepaired: boolean[] | undefined;
    if (!this.#areAllRepaired) {
      if (keys.some((key) => !isRepaired(key) && !connection.isDownFor(key)))
        await within(connection.timeout, this.#repairAll());
      wasRepaired = keys.map(isRepaired);
    }
    repairs = this.#repairs;
    const replies = await send();
    // A command may have been redirected to another master, and been answered before a repair that has ended since.
    if (!wasRepaired && repairs === this.#repairs && this.#areAllRepaired) return replies;
    return replies.map((reply, at) => ((wasRepaired?.[at] ?? true) && isRepaired(keys[at]!) ? reply : undefined));
  }

  /** Spares reads the work of finding each key's slot. */
  get #areAllRepaired(): boolean {
    const masters = this.connection.masters();
    return (
      masters.length > 0 && masters.every(({ state, facts }) => state === 'up' && this.#repaired.has(facts!.identity))
    );
  }

  #repairAll(): Promise<void> {
    return this.#running.run('', () =>
      this.#repairUntilDone().catch(
        (error: unknown) => void (this.connection.isOutage(error) || this.events.report(error)),
      ),
    );
  }

  // Another master may come up meanwhile.
  async #repairUntilDone(): Promise<void> {
    const { invalidator } = this;
    if (!invalidator.isSynced) await invalidator.catchUp();
    while (this.isPending && (await this.#repair()));
  }

  /** False if it cannot be done now. */
  async #repair(): Promise<boolean> {
    const { connection, invalidator } = this;
    const servers = connection.servers();
    // The coordinator's own server loses its erasures together with their log entries, and is repaired with those.
    const home = connection.serverOf(this.#key);
    if (!home || !invalidator.lease.trustsCoordinator) return false;
    // If the map is replaced meanwhile, this repair must not count.
    const repaired = this.#repaired;
    repaired.getOrInsertComputed(home, () => ++this.#repairs);
    const pending = servers.filter((server) => !repaired.has(server));
    if (pending.length === 0) return true;

    // The coordinator lists the servers that some instance has repaired, as `node=run`.
    const [masters, term, base] = await connection.call((client) => client.hmget(this.#key, 'masters', 'term', 'base'));
    const listed = masters?.split(' ') ?? [];
    const unlisted = pending.filter((server) => !listed.includes(nameOf(server)));
    const log = await this.#readLog(unlisted.length > 0 ? Infinity : MAX_LAG_MS);
    // The epoch's first eviction has the number 1, or follows the start of a term that began before there was any.
    const isWhole = (log[0] ? log[0][2] - 1 : invalidator.position.seq) === (base === '0' ? Number(term) : 0);
    if (isWhole || unlisted.every((server) => this.#reachesBack(log, server, listed))) {
      // This instance may have gone on erasing on the old master after another had repaired the new one.
      const own = log.filter(([, , , , writer]) => writer === invalidator.instance);
      await Promise.all([this.#eraseAgain(log, unlisted), this.#eraseAgain(own, pending)]);
    } else if (!(await invalidator.evict([['all']]))) {
      return false;
    }

    // A node that is away stays listed without its run, so that it needs repair if it returns, as one that restarted.
    const away = listed
      .map((name) => name.replace(/=.*/, '='))
      .filter((node) => !servers.some((up) => nameOf(up).startsWith(node)));
    const names = [...servers.map(nameOf), ...away.slice(0, MAX_AWAY_NODES)].join(' ');
    if (unlisted.length > 0) await connection.run(LIST_MASTERS, [this.#key], [names]);
    for (const server of pending) repaired.set(server, ++this.#repairs);
    return true;
  }

  /** Whether a log that lacks its beginning still has every eviction that the server may have lost. */
  #reachesBack([oldest]: LogEntry[], server: ServerIdentity, listed: string[]): boolean {
    const { clockOffset } = this.invalidator;
    const hasRestarted = listed.length === 0 || listed.some((name) => name.startsWith(`${server.nodeId}=`));
    return !!oldest && now() + clockOffset - oldest[3] > MAX_LAG_MS && !(hasRestarted && server.mayHaveLoadedSnapshot);
  }

  /** The unbroken end of the log, back to an entry that is older than `ms`. Entries that arrive meanwhile are repeated. */
  async #readLog(ms: number): Promise<LogEntry[]> {
    const key = logKey(this.connection.prefix);
    const since = now() + this.invalidator.clockOffset - ms;
    let entries: LogEntry[] = [];
    for (let end = -1; ; end -= ENTRIES_PER_READ) {
      const texts = await this.connection.call((client) => client.lrange(key, end - ENTRIES_PER_READ + 1, end));
      const page = parseLog(texts) ?? [];
      entries = page.concat(entries);
      if (page.length < ENTRIES_PER_READ || page[0]![3] < since) return entries;
    }
  }

  #eraseAgain(log: LogEntry[], servers: ServerIdentity[]): Promise<unknown> {
    const { connection } = this;
    const keys = new Set<string>();
    for (const eviction of log.flatMap((entry) => entry[5]).map(forReplay)) {
      if (eviction[0] === 'key') keys.add(new EntryKeys(connection.prefix, eviction[1]).keyOf(eviction[2]));
    }
    const held = [...keys].filter((key) => servers.includes(connection.serverOf(key)!));
    return Promise.all(held.map((key) => this.commands.erase(key)));
  }
}

function nameOf({ nodeId, runId }: ServerIdentity): string {
  return `${nodeId}=${runId ?? '?'}`;
}
