import assert from 'node:assert';
import { rmSync } from 'node:fs';
import { join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import type { Dice } from './dice.js';
import { clock, type Mishaps, type Silence, type Span } from './history.js';
import type { Member } from './member.js';
import { range } from './origin.js';
import type { Servers } from './servers.js';

/** Each does its damage, waits, and repairs what Cachewall cannot be expected to. */
export type Faults = Record<string, () => Promise<unknown>>;

/** These are never killed, so that their heaps can be watched from start to end. */
export const SURVIVORS = 2;

// ARGV[1]: a seed. Cuts entries short, overwrites a byte, or replaces them with text or with another type.
const CORRUPT = `
local damaged = 0
for at, key in ipairs(redis.call('KEYS', 'soak:cache:*}')) do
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

async function during<S extends Span>(spans: S[], details: Omit<S, keyof Span>, fault: () => Promise<unknown>) {
  const span = { ...details, start: clock(), end: Infinity } as S;
  spans.push(span);
  await fault();
  span.end = clock();
}

export function serverFaults(servers: Servers, { losses }: Mishaps, dice: Dice): Faults {
  const admin = () => servers.primary.admin;
  const figure = async (name: string) => Number(new RegExp(`^${name}:(\\d+)`, 'm').exec(await admin().info())![1]);
  const limitMemory = async (bytes: number, policy: string) => {
    await admin().config('SET', 'maxmemory-policy', policy);
    await admin().config('SET', 'maxmemory', bytes);
  };
  const crash = (since: number, whileDown?: () => void) =>
    during(losses, { since }, async () => {
      await servers.primary.kill();
      whileDown?.();
      await sleep(dice.between(100, 1500));
      await servers.restartPrimary();
    });

  return {
    'Redis killed, back empty': () =>
      crash(-Infinity, () => rmSync(join(servers.primary.dir, 'dump.rdb'), { force: true })),
    'Redis killed, back from an old snapshot': async () => {
      const since = clock();
      await admin()
        .save()
        .catch(() => sleep(1000).then(() => admin().save()));
      await sleep(dice.between(200, 800));
      await crash(since);
    },
    'Redis frozen': async () => {
      servers.primary.freeze();
      await sleep(dice.between(400, 2500));
      servers.primary.thaw();
    },
    'Redis flushed': () => during(losses, { since: -Infinity }, () => admin().flushall()),
    'Redis failed over to a lagging replica': async () => {
      const since = clock();
      await servers.stopReplication();
      await sleep(dice.between(50, 600));
      await during(losses, { since }, () => servers.failOver());
      await sleep(1000);
      await servers.rejoin();
    },
    'Redis evicting': () =>
      during(losses, { since: -Infinity }, async () => {
        const before = await figure('evicted_keys');
        await limitMemory(
          (await figure('used_memory')) - (await figure('mem_not_counted_for_evict')),
          'allkeys-random',
        );
        for (let round = 0; round < 15 || (await figure('evicted_keys')) === before; round++) {
          assert(round < 500, 'Redis evicted nothing');
          const fill = (at: number) => admin().set(`filler:${round}:${at}`, Buffer.alloc(1000), 'PX', 3000);
          await Promise.allSettled(range(30).map(fill));
          await sleep(100);
        }
        await limitMemory(0, 'noeviction');
      }),
    'Redis full': async () => {
      await limitMemory(1, 'noeviction');
      await sleep(dice.between(400, 1500));
      await limitMemory(0, 'noeviction');
    },
    'entries corrupted': async () => {
      const seed = dice.below(1e6);
      for (let round = 0, damaged = 0; round < 4 || damaged === 0; round++) {
        assert(round < 100, 'Redis held no entry to corrupt');
        damaged += Number(await admin().eval(CORRUPT, 0, seed + round));
        await sleep(200);
      }
    },
  };
}

export function instanceFaults(members: Member[], { silences }: Mishaps, dice: Dice): Faults {
  const silence = (kind: Silence['kind'], begin: (member: Member) => void, end: (member: Member) => void) => () => {
    const member = dice.pick(members);
    return during(silences, { instance: member.name, kind }, async () => {
      begin(member);
      await sleep(dice.between(1200, 3500));
      end(member);
    });
  };
  const onLinks = (action: 'blackhole' | 'cutSubscribers' | 'restore' | 'disconnect') => (member: Member) =>
    member.links.forEach((link) => link[action]());

  return {
    'instance killed': async () => {
      const member = dice.pick(members.slice(SURVIVORS));
      silences.push({ instance: member.name, kind: 'killed', start: clock(), end: Infinity });
      await member.kill();
      await member.start();
    },
    'instance paused': silence(
      'paused',
      ({ worker }) => worker!.pause(),
      ({ worker }) => worker!.resume(),
    ),
    'link cut': silence('cut', onLinks('blackhole'), onLinks('restore')),
    'subscription cut': silence('cut', onLinks('cutSubscribers'), onLinks('restore')),
    'connections reset': async () => onLinks('disconnect')(dice.pick(members)),
  };
}
