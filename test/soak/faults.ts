import assert from 'node:assert';
import { rmSync } from 'node:fs';
import { join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { logKey } from '../../src/redis/keys.js';
import { MAX_LAG_MS } from '../../src/redis/master-repair.js';
import { range } from '../support/range.js';
import type { RedisServer } from '../support/redis-server.js';
import { eventually } from '../support/wait.js';
import type { Dice } from './dice.js';
import { clock, LIMITS, type Mishaps, type Silence, type Span } from './history.js';
import type { Member } from './member.js';
import { PREFIX, type Servers } from './servers.js';

/** Each does its damage, waits, and repairs what Cachewall cannot be expected to. */
type Faults = Record<string, () => Promise<unknown>>;
type PrimaryFaults = Record<string, (primary: RedisServer) => Promise<unknown>>;
export type Rounds = (round: number) => Faults;

/** These are never killed, so that their heaps can be watched from start to end. */
export const SURVIVORS = 2;

// ARGV[1]: a seed. Cuts entries short, overwrites a byte, or replaces them with text or with another type.
const CORRUPT = `
local damaged = 0
for at, key in ipairs(redis.call('KEYS', '${PREFIX}:cache:*}')) do
  local bytes, life, way = redis.call('MGET', key)[1], redis.call('PTTL', key), (ARGV[1] + at) % 4
  if bytes and #bytes > 0 and life > 0 then
    local place = (ARGV[1] * at) % #bytes
    if way == 0 then redis.call('SET', key, string.sub(bytes, 1, place), 'PX', life)
    elseif way == 1 then redis.call('SETRANGE', key, place, string.char((string.byte(bytes, place + 1) + 1) % 256))
    elseif way == 2 then redis.call('SET', key, 'not an entry', 'PX', life)
    else redis.call('DEL', key) redis.call('HSET', key, 'not', 'an entry') redis.call('PEXPIRE', key, life) end
    damaged = damaged + 1
  end
end
return damaged`;

async function during<S extends Span, T>(spans: S[], details: Omit<S, keyof Span>, fault: () => Promise<T>) {
  const span = { ...details, start: clock(), end: Infinity } as S;
  spans.push(span);
  const result = await fault();
  span.end = clock();
  return result;
}

/** What can befall one primary: first to the server as a whole, then to its data. */
function primaryFaults(servers: Servers, members: Member[], mishaps: Mishaps, dice: Dice) {
  const { outages, losses, entryLosses, silences } = mishaps;
  const away = (fault: () => Promise<unknown>) => during(outages, { recovery: LIMITS.reconnecting }, fault);
  const needingRepair = <T>(fault: () => Promise<T>) =>
    during(outages, { recovery: LIMITS.reconnecting + LIMITS.repairing }, fault);
  /** The two cases in which nobody can tell what a new server lacks, so that every cache starts cold. */
  const startsCold = async (primary: RedisServer, loadsSnapshot: boolean) => {
    const { admin } = servers.coordinator();
    if (primary === servers.coordinator()) return Number(await admin.hget(`${PREFIX}:{hub}`, 'recoverUntil')) > 0;
    const oldest = await admin.lindex(logKey(`${PREFIX}:`), 0);
    const [, , seq, time] = oldest ? JSON.parse(oldest) : [];
    return seq !== 1 && (loadsSnapshot || !(Date.now() - time > MAX_LAG_MS));
  };
  const changingServer = async <T>(primary: RedisServer, fault: () => Promise<T>, loadsSnapshot = false) =>
    (await startsCold(primary, loadsSnapshot)) ? during(entryLosses, { since: -Infinity }, fault) : fault();
  const losing = <T>(since: number, fault: () => Promise<T>) => during(losses, { since }, () => needingRepair(fault));
  const cutAllSince = (start: number) =>
    silences.push(...members.map(({ name }): Silence => ({ instance: name, kind: 'cut', start, end: clock() })));
  const limitMemory = async ({ admin }: RedisServer, bytes: number, policy: string) => {
    await admin.config('SET', 'maxmemory-policy', policy);
    await admin.config('SET', 'maxmemory', bytes);
  };
  const crash = (primary: RedisServer, since: number, whileDown?: () => void) =>
    changingServer(
      primary,
      () =>
        losing(since, async () => {
          await primary.kill();
          whileDown?.();
          await sleep(dice.between(100, 1500));
          await servers.restart(primary);
        }),
      true,
    );
  /** Gives a time before which the replica has every write. */
  const replicated = async (primary: RedisServer) => {
    const since = clock();
    await primary.replicatedTo(servers.replicaOf(primary));
    return since;
  };

  const ofServer: PrimaryFaults = {
    frozen: (primary) =>
      away(async () => {
        const [start, workers] = [clock(), members.map(({ worker }) => worker)];
        primary.freeze();
        await sleep(dice.between(400, 2500));
        primary.thaw();
        // A process that starts meanwhile sees no outage, so it gives owners no time to renew their leases.
        if (members.some(({ worker }, at) => !worker || worker !== workers[at])) cutAllSince(start);
      }),
    'killed, and failed over to a lagging replica': async (primary) => {
      const { admin } = servers.replicaOf(primary);
      const since = await replicated(primary);
      await admin.config('SET', 'masterauth', 'refused');
      await admin.call('CLIENT', 'KILL', 'TYPE', 'master');
      await sleep(dice.between(50, 600));
      const successor = await changingServer(primary, () => losing(since, () => servers.failover(primary)));
      await eventually(() => admin.config('SET', 'masterauth', ''));
      await sleep(1000);
      await servers.rejoin(primary, successor);
    },
    'failed over as planned': async (primary) => {
      const since = await replicated(primary);
      // Under Sentinel, what the old primary takes after the promotion is lost. Ledgers must not count on it.
      const failOver = () => needingRepair(() => servers.plannedFailover(primary));
      await changingServer(primary, () => during(entryLosses, { since }, failOver));
      await sleep(1000);
      await servers.demote(primary);
    },
    'restarted cleanly, with its append-only file': async (primary) => {
      await primary.admin.config('SET', 'appendonly', 'yes');
      const isWritten = /aof_rewrite_in_progress:0\s+aof_rewrite_scheduled:0/;
      await eventually(async () => assert.match(await primary.admin.info('persistence'), isWritten));
      const start = clock();
      const restart = async () => {
        await primary.shutDown();
        await sleep(dice.between(100, 1000));
        await servers.restart(primary, ['--appendonly', 'yes']);
      };
      await changingServer(primary, () => needingRepair(restart));
      // The leases of running handlers go on expiring, and their owners cannot renew them.
      cutAllSince(start);
      await primary.admin.config('SET', 'appendonly', 'no');
    },
  };

  const ofData: PrimaryFaults = {
    'killed, back empty': (primary) =>
      crash(primary, -Infinity, () => rmSync(join(primary.dir, 'dump.rdb'), { force: true })),
    'killed, back from an old snapshot': async (primary) => {
      const since = clock();
      await eventually(() => primary.admin.save());
      await sleep(dice.between(200, 800));
      await crash(primary, since);
    },
    flushed: ({ admin }) => losing(-Infinity, () => admin.flushall()),
    evicting: async (primary) => {
      await losing(-Infinity, async () => {
        const before = await primary.figure('evicted_keys');
        const used = (await primary.figure('used_memory')) - (await primary.figure('mem_not_counted_for_evict'));
        await limitMemory(primary, used, 'allkeys-random');
        for (let round = 0; round < 15 || (await primary.figure('evicted_keys')) === before; round++) {
          assert(round < 500, 'Redis evicted nothing');
          const fill = (at: number) => primary.admin.set(`filler:${round}:${at}`, Buffer.alloc(1000), 'PX', 3000);
          await Promise.allSettled(range(30).map(fill));
          await sleep(100);
        }
        await limitMemory(primary, 0, 'noeviction');
      });
      // If Redis evicted the catalog's tag version, its entries are void from whenever an instance next looks that up.
      const clear = async () => assert(await members[0]!.worker!.call('clearCatalog'));
      await during(entryLosses, { since: -Infinity }, () => eventually(clear));
    },
    full: (primary) =>
      away(async () => {
        await limitMemory(primary, 1, 'noeviction');
        await sleep(dice.between(400, 1500));
        await limitMemory(primary, 0, 'noeviction');
      }),
    'with its entries corrupted': ({ admin }) =>
      during(entryLosses, { since: -Infinity }, async () => {
        const seed = dice.below(1e6);
        for (let round = 0, damaged = 0; round < 4 || damaged === 0; round++) {
          assert(round < 100, 'Redis held no entry to corrupt');
          damaged += Number(await admin.eval(CORRUPT, 0, seed + round));
          await sleep(200);
        }
      }),
  };
  return { ofServer, ofData };
}

/**
 * The faults of each round. A Cluster has twice as many, for the coordinator and for another master, so its first round
 * leaves out those of the data.
 */
export function serverFaults(
  servers: Servers,
  members: Member[],
  mishaps: Mishaps,
  dice: Dice,
  chosen: RegExp,
): Rounds {
  const { ofServer, ofData } = primaryFaults(servers, members, mishaps, dice);
  const aimed = (faults: PrimaryFaults, name: string, choose: () => RedisServer): Faults =>
    Object.fromEntries(
      Object.entries(faults)
        .map(([what, fault]) => [`${name} ${what}`, () => fault(choose())] as const)
        .filter(([what]) => chosen.test(what)),
    );
  const all = { ...ofServer, ...ofData };
  if (servers.primaries().length === 1) return () => aimed(all, 'Redis', servers.coordinator);
  const another = () => dice.pick(servers.primaries().filter((primary) => primary !== servers.coordinator()));
  return (round) => {
    const faults = round === 0 ? ofServer : all;
    return {
      ...aimed(faults, "the coordinator's master", servers.coordinator),
      ...aimed(faults, 'another master', another),
    };
  };
}

export function instanceFaults(members: Member[], { silences, outages }: Mishaps, dice: Dice): Rounds {
  type Action = (member: Member) => void;
  const onAny = (fault: (member: Member) => Promise<unknown>) => () => fault(dice.pick(members));
  const outage = (fault: (member: Member) => Promise<unknown>) => (member: Member) =>
    during(outages, { instance: member.name, recovery: LIMITS.reconnecting }, () => fault(member));
  const silence = (kind: Silence['kind'], begin: Action, end: Action) => (member: Member) =>
    during(silences, { instance: member.name, kind }, async () => {
      begin(member);
      await sleep(dice.between(1200, 3500));
      end(member);
    });
  const onLinks = (action: 'blackhole' | 'cutSubscribers' | 'restore' | 'disconnect') => async (member: Member) =>
    member.links.forEach((link) => link[action]());
  const pause: Action = ({ worker }) => worker!.pause();
  const resume: Action = ({ worker }) => worker!.resume();

  return () => ({
    'instance killed': async () => {
      const member = dice.pick(members.slice(SURVIVORS));
      silences.push({ instance: member.name, kind: 'killed', start: clock(), end: Infinity });
      await member.kill();
      await member.start();
    },
    'instance paused': onAny(outage(silence('paused', pause, resume))),
    'link cut': onAny(outage(silence('cut', onLinks('blackhole'), onLinks('restore')))),
    // No outage: the instance can still ask Redis.
    'subscription cut': onAny(silence('cut', onLinks('cutSubscribers'), onLinks('restore'))),
    'connections reset': onAny(outage(onLinks('disconnect'))),
  });
}
