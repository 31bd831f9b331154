import type { Redis } from 'ioredis';
import { messageOf } from '../common/errors.js';
import { type Info, isRefusal, parseInfo, unlessRefused } from './client.js';

/** One run of a server. The same object stands for it until it restarts, or may have. */
export interface ServerIdentity {
  /** Its id in the Cluster if it tells, or else its address. It outlasts a restart. */
  readonly nodeId: string;
  /** Undefined if `INFO` is forbidden. */
  readonly runId: string | undefined;
  /** It may have started from a snapshot, and so hold keys that had been deleted. */
  readonly mayHaveLoadedSnapshot: boolean;
  /** Its data is from its own append-only file: it is no promoted replica. */
  readonly hasOwnAof: boolean;
}

/** A reply to `CLUSTER SLOTS`: ranges of slots, each with its master and then its replicas. */
export type SlotRanges = [first: number, last: number, ...nodes: [host: string | null, port: number][]][];

/** What a new connection has found at its other end. */
export interface ServerFacts {
  readonly identity: ServerIdentity;
  /** Empty if `INFO` is forbidden. */
  readonly info: Info;
  /** The keys of a script must share a slot: it is a node of a Cluster, or a proxy in front of shards. */
  readonly hasSlots: boolean;
  readonly ranges: SlotRanges | undefined;
}

/** Asks a server what it is. `known` is what the last connection found. Only `PING` and `SELECT` must be allowed. */
export async function examine(client: Redis, prefix: string, known?: ServerIdentity): Promise<ServerFacts> {
  const { db } = client.options;
  const [text, refusesTwoSlots] = await Promise.all([
    unlessRefused(client.info()),
    // A script, since some proxies spread plain commands such as MGET over their shards.
    client.eval('return 0', 2, `${prefix}{a}`, `${prefix}{b}`).then(() => false, isSlotError),
    // If its own SELECT fails, ioredis carries on in database 0.
    db ? client.select(db) : undefined,
  ]);
  const info = parseInfo(text ?? '');
  const hasSlots = refusesTwoSlots || info.cluster_enabled === '1';
  const [id, ranges] = hasSlots
    ? await Promise.all([unlessRefused(client.cluster('MYID')), unlessRefused(readSlots(client))])
    : [];
  const identity =
    info.run_id && info.run_id === known?.runId
      ? known
      : {
          nodeId: id ?? addressOf(client),
          runId: info.run_id,
          mayHaveLoadedSnapshot: info.aof_enabled !== '1' && info.rdb_last_load_keys_loaded !== '0',
          hasOwnAof: info.aof_enabled === '1' && info.second_repl_offset === '-1',
        };
  return { identity, info, hasSlots, ranges };
}

export function readSlots(client: Redis): Promise<SlotRanges> {
  return client.call('CLUSTER', 'SLOTS') as Promise<SlotRanges>;
}

/** A node answers `PING` even while its Cluster refuses every key. */
export async function assertClusterIsUp(client: Redis): Promise<void> {
  const state = parseInfo((await unlessRefused(client.cluster('INFO'))) ?? '').cluster_state;
  if (state === 'fail') throw new Error('CLUSTERDOWN The cluster is down');
}

/** Says what is wrong and how to fix it, if a connection failed for a reason that waiting will not cure. */
export function diagnose(error: unknown): string | undefined {
  const message = messageOf(error);
  const code = String((error as { code?: unknown } | undefined)?.code);
  if (/^(WRONGPASS|NOAUTH) /.test(message)) return `${message} Check the username and password in \`redis\``;
  if (message.startsWith('NOPERM ')) return `${message}. Allow it in this user's ACL`;
  if (/CERT|SIGNATURE|^ERR_(SSL|TLS)_/.test(code)) {
    return `TLS failed with ${code} (${message.trim()}). Check the URL's scheme and host, and the certificates in \`redis.tls\``;
  }
  return undefined;
}

function isSlotError(error: unknown): boolean {
  if (!isRefusal(error)) throw error;
  return /CROSSSLOT|^MOVED /.test(error.message);
}

function addressOf({ options, stream }: Redis): string {
  if (options.sentinels) return `${stream.remoteAddress}:${stream.remotePort}`;
  return options.path ?? `${options.host}:${options.port}`;
}
