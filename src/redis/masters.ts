import type { Cluster, Redis } from 'ioredis';
import { now } from '../common/clock.js';
import { type Client, isCluster } from './client.js';

/** One run of a Redis server: a restart makes another. */
export interface ServerRun {
  readonly id: string;
  /** It started no later than this, on the monotonic clock. */
  readonly startedBy: number;
}

export function mastersOf(client: Client): Redis[] {
  return isCluster(client) ? client.nodes('master') : [client];
}

export function masterAt(cluster: Cluster, address: string | undefined): Redis | undefined {
  return cluster.nodes('master').find(({ options }) => `${options.host}:${options.port}` === address);
}

/** The addresses of the masters that own slots, whether or not they are connected. */
export function slotOwners(cluster: Cluster): string[] {
  return [...new Set(cluster.slots.map((nodes) => nodes[0]))].filter((address) => address !== undefined).sort();
}

/** Rejects unless every master can serve. Gives the runs of those that allow `INFO`. */
export async function greetMasters(client: Client): Promise<ServerRun[]> {
  const masters = isCluster(client) ? slotOwners(client).map((address) => masterAt(client, address)) : [client];
  return (await Promise.all(masters.map(greet))).flat();
}

async function greet(master: Redis | undefined): Promise<ServerRun[]> {
  if (!master) throw new Error('a master of the cluster is not connected');
  const { db } = master.options;
  // If its own SELECT fails, ioredis carries on in database 0.
  const [info] = await Promise.all([master.info('server').catch(() => ''), master.ping(), db ? master.select(db) : '']);
  const id = /^run_id:(\w+)/m.exec(info)?.[1];
  const uptime = /^uptime_in_seconds:(\d+)/m.exec(info)?.[1];
  // The uptime is a difference of whole seconds, so it may be one too many.
  return id && uptime ? [{ id, startedBy: now() - (Number(uptime) - 1) * 1000 }] : [];
}
