import assert from 'node:assert';
import { LOOPBACK, type RedisServer } from '../support/redis-server.js';
import { type RedisSentinel, startSentinel } from '../support/topologies.js';
import { eventually } from '../support/wait.js';

/** Long enough for a Sentinel that a busy machine has stalled, and that then waits 30 s before it acts. */
const PATIENCE_MS = 60_000;

/** A primary and a replica under Sentinel, which can swap roles any number of times. */
export class Servers {
  readonly options: RedisSentinel['options'];
  primary: RedisServer;
  replica: RedisServer;
  readonly #group: RedisSentinel;

  static async start(): Promise<Servers> {
    const servers = new Servers(await startSentinel());
    await servers.#declareDownAfter(PATIENCE_MS);
    return servers;
  }

  private constructor(group: RedisSentinel) {
    this.#group = group;
    this.options = group.options;
    this.primary = group.primary();
    this.replica = group.replica;
  }

  /** Starts the primary again, from its snapshot if it has one. */
  async restartPrimary(): Promise<void> {
    await this.primary.restart();
    // It may have been a replica when it was first started.
    await eventually(() => this.primary.admin.replicaof('NO', 'ONE'));
  }

  /** Leaves the replica with all that was written before this call, and lets nothing more reach it. */
  async stopReplication(): Promise<void> {
    await this.replicated();
    await this.replica.admin.config('SET', 'masterauth', 'refused');
    await this.replica.admin.call('CLIENT', 'KILL', 'TYPE', 'master');
  }

  /** Kills the primary, and waits until Sentinel has promoted the replica. */
  async failOver(): Promise<void> {
    await this.primary.kill();
    await this.#declareDownAfter(1000);
    const promoted = `${LOOPBACK},${this.replica.port}`;
    await eventually(async () => assert.equal(await this.#sentinel('GET-MASTER-ADDR-BY-NAME'), promoted), PATIENCE_MS);
    await this.#declareDownAfter(PATIENCE_MS);
    [this.primary, this.replica] = [this.replica, this.primary];
  }

  /** Brings the dead primary back as the replica. */
  async rejoin(): Promise<void> {
    await this.replica.restart();
    // Sentinel had it save its settings, with the password that stopped replication.
    await eventually(() => this.replica.admin.config('SET', 'masterauth', ''));
    await eventually(() => this.replica.admin.replicaof(LOOPBACK, this.primary.port));
  }

  async replicated(): Promise<void> {
    const token = String(Math.random());
    await this.primary.admin.set('replicated', token);
    await eventually(async () => assert.equal(await this.replica.admin.get('replicated'), token), PATIENCE_MS);
  }

  stop(): Promise<void> {
    return this.#group.stop();
  }

  // Raised between failovers, so that a frozen or restarting primary stays the primary.
  async #declareDownAfter(ms: number): Promise<void> {
    await this.#sentinel('SET', 'down-after-milliseconds', ms);
  }

  async #sentinel(command: string, ...args: (string | number)[]): Promise<string> {
    return String(await this.#group.sentinel.admin.call('SENTINEL', command, this.options.name, ...args));
  }
}
