import { beforeEach, describe, expect, it, jest } from '@jest/globals';
import { type Cache, CachewallError } from '../../src/index.js';
import { LEASE_MS, RECOVERY_MS } from '../../src/invalidation/coordinator.js';
import { LeasePolicy } from '../../src/invalidation/lease-policy.js';
import { range } from '../support/range.js';
import { type Instance, type Simulation, useSimulation } from './simulation.js';

describe('what a write waits for, on a simulated clock', () => {
  const start = useSimulation();
  let fleet: Simulation;
  let a: Instance, b: Instance;
  let onA: Cache<string>, onB: Cache<string>;

  const write = () => fleet.time(onA.evict('key'));
  const readOnB = async (loaded: string) => (await fleet.time(onB.getOrLoad('key', () => loaded))).result;

  async function expectOneLeaseOnce() {
    const first = await write();
    expect(first.result).toBe(true);
    expect(first.ms).toBeGreaterThan(LEASE_MS / 2);
    expect(first.ms).toBeLessThanOrEqual(LEASE_MS + 50);
    for (let later = 0; later < 10; later++) {
      expect(await write()).toEqual({ result: true, ms: 0 });
      await fleet.advance(300);
    }
  }

  beforeEach(async () => {
    fleet = await start(3);
    [a, b] = fleet.instances as [Instance, Instance];
    onA = a.caches.declare('rows', {});
    onB = b.caches.declare('rows', { settleTime: 0 });
    await readOnB('old');
  });

  it('waits for no timer while every instance answers', async () => {
    expect(await write()).toEqual({ result: true, ms: 0 });
    expect(await readOnB('new')).toBe('new');
  });

  it('waits one lease, once, for an instance that is dead or paused', async () => {
    b.isPaused = true;
    await expectOneLeaseOnce();
    b.isPaused = false;
    expect(onB.peek('key')).toBeUndefined();
    expect(await readOnB('new')).toBe('new');
  });

  it('waits only for the next heartbeat of an instance that can speak but not hear, and soon not at all', async () => {
    b.channel.isDeaf = true;
    expect((await write()).ms).toBeLessThanOrEqual(LEASE_MS / 4 + 50);
    expect(await readOnB('new')).toBe('new');
    await fleet.advance(2500);
    expect(await write()).toEqual({ result: true, ms: 0 });
    expect([await readOnB('newer'), await readOnB('not loaded')]).toEqual(['newer', 'newer']);
  });

  async function defer(count: number) {
    const call = jest.spyOn(a.link, 'call').mockRejectedValue(new Error('no answer'));
    expect((await fleet.time(onA.evictMany(range(count)))).result).toBe(false);
    call.mockRestore();
    expect(a.fleet.isSynced).toBe(false);
  }

  it.each([1, 1500])(
    'reads Redis once %i deferred evictions are there, while it waits for a dead instance',
    async (count) => {
      b.isPaused = true;
      await defer(count);
      void a.fleet.replay();
      await fleet.advance(LEASE_MS / 2);
      expect([a.fleet.isSynced, a.fleet.deferredEvictions]).toEqual([true, count]);
      await fleet.advance(LEASE_MS);
      expect([a.fleet.isSynced, a.fleet.deferredEvictions]).toEqual([true, 0]);
    },
  );

  it('sends deferred evictions again if only the last of their messages was taken', async () => {
    await defer(300);
    jest.spyOn(a.link, 'call').mockRejectedValueOnce(new Error('refused'));
    await fleet.time(a.fleet.replay());
    await fleet.advance(LEASE_MS);
    expect([a.fleet.isSynced, a.fleet.deferredEvictions]).toEqual([true, 0]);
  });

  it('does not wait for an instance that has read only other caches, or nothing with tags', async () => {
    b.isPaused = true;
    expect(await fleet.time(a.caches.declare('other', {}).evict('key'))).toEqual({ result: true, ms: 0 });
    expect(await fleet.time(a.fleet.evict([['group', 't:tag']]))).toEqual({ result: true, ms: 0 });
  });

  it('waits for an instance that has only an entry which another built on the key', async () => {
    const [pagesOnA, pagesOnC] = [a, fleet.instances[2]!].map(({ caches }) => caches.declare('pages', {}));
    await fleet.time(pagesOnA!.getOrLoad(1, () => onA.getOrLoad('key', () => 'old')));
    expect((await fleet.time(pagesOnC!.get(1))).result).toBe('old');
    await fleet.advance(250);
    fleet.instances[2]!.isPaused = true;
    await expectOneLeaseOnce();
    expect(pagesOnC!.peek(1)).toBeUndefined();
  });

  it('does not wait for an idle instance, which sends nothing and keeps its memory', async () => {
    b.mayIdle = true;
    await fleet.advance(4000);
    const sent = jest.spyOn(b.link, 'call');
    expect(await fleet.time(onA.evict('another'))).toEqual({ result: true, ms: 0 });
    await fleet.advance(20_000, 250);
    expect(sent).not.toHaveBeenCalled();
    expect(await readOnB('not loaded')).toBe('old');
    expect(onB.stats().localHits).toBe(1);
  });

  it('stops waiting for an instance that keeps stalling, until it has run smoothly for a while', async () => {
    const stalledWrite = async () => {
      b.isPaused = true;
      let isConfirmed = false;
      void onA.evict('key').then(() => (isConfirmed = true));
      await fleet.drain();
      const waited = !isConfirmed;
      await fleet.advance(300);
      b.isPaused = false;
      await fleet.advance(1250);
      expect(await readOnB('new')).toBe('new');
      return waited;
    };
    const waited: boolean[] = [];
    for (let stall = 0; stall < 12; stall++) waited.push(await stalledWrite());
    expect(waited).toEqual([true, true, ...Array(10).fill(false)]);
    await fleet.advance(11_000, 250);
    expect(onB.peek('key')).toBe('new');
  });

  it('stops waiting for an instance that is frozen between requests, which stays right', async () => {
    const waits: number[] = [];
    for (let request = 0; request < 6; request++) {
      b.isPaused = true;
      waits.push((await write()).ms);
      await fleet.advance(5000, 250);
      b.isPaused = false;
      expect([await readOnB(`value ${request}`), await readOnB('not loaded')]).toEqual(
        Array(2).fill(`value ${request}`),
      );
    }
    expect(waits.slice(1)).toEqual([0, 0, 0, 0, 0]);
  });

  it('waits one lease, once, after Redis has lost the register of leases', async () => {
    b.isPaused = true;
    await fleet.redis.flushall();
    await expectOneLeaseOnce();
    expect(onB.peek('key')).toBeUndefined();
  });

  it('waits one lease, once, for a lease that claims to run for years', async () => {
    await fleet.redis.hset('sim:{hub}', '@ghost', `${Date.now() + 1e11} 0 *`);
    await expectOneLeaseOnce();
  });

  it('does not wait for an instance that has closed', async () => {
    await fleet.time(b.fleet.close());
    b.isPaused = true;
    expect(await write()).toEqual({ result: true, ms: 0 });
  });

  it('stops waiting for an instance as soon as it closes', async () => {
    b.channel.isDeaf = true;
    const writing = onA.evict('key');
    await fleet.drain();
    void b.fleet.close();
    expect(await fleet.time(writing)).toEqual({ result: true, ms: 0 });
  });

  it('does not wait for an instance that has reconnected but not yet subscribed', async () => {
    b.isPaused = b.channel.isDeaf = true;
    await fleet.advance(LEASE_MS + 50);
    b.reconnect();
    b.isPaused = false;
    await fleet.advance(250);
    expect(await write()).toEqual({ result: true, ms: 0 });
  });

  it('serves memory to the end of its lease, though it writes while its connections are down', async () => {
    Object.assign(b.link, { isDown: true });
    b.isPaused = true;
    b.fleet.onDisturbed();
    b.channel.close();
    void onB.evict('other');
    await fleet.rest();
    b.link.timeOut();
    await fleet.rest();
    expect(onB.peek('key')).toBe('old');

    await write();
    expect(onB.peek('key')).toBeUndefined();
  });

  it('does not serve memory to a read that began while it was cut off, on the word of an earlier sync', async () => {
    b.isPaused = b.channel.isDeaf = true;
    await fleet.advance(2 * LEASE_MS);
    const cutOff = onB.get('key');
    await fleet.rest();
    b.reconnect();
    b.isPaused = false;
    await cutOff;
    await fleet.drain();
    expect(b.fleet.isCutOff).toBe(true);

    void b.fleet.lease.syncInBackground();
    await b.link.commands.shift()!();
    b.isPaused = true;
    expect(await write()).toEqual({ result: true, ms: 0 });
    const reading = onB.getOrLoad('key', () => 'new');
    b.link.replies.shift()!();
    b.isPaused = false;
    expect((await fleet.time(reading)).result).toBe('new');
    await fleet.drain();
    expect(b.fleet.isCutOff).toBe(false);
  });

  // On Cluster, the entry's master can still be answering when the coordinator's has failed.
  it.each([
    ['read', 1],
    ['check under the lock', 3],
  ])("gives a call that is cut off nothing from an earlier call's %s", async (_, hopsBefore) => {
    b.isPaused = b.channel.isDeaf = true;
    await fleet.advance(2 * LEASE_MS);
    b.fleet.lease.onUnsubscribed();
    b.locks.delegate = () => undefined;
    b.isPaused = false;
    const earlier = onB.getOrLoad('other', () => 'new');
    await fleet.rest();
    for (let hop = 1; hop <= hopsBefore; hop++) {
      if (hop === hopsBefore) await Promise.all([onA.getOrLoad('other', () => 'old'), fleet.drain([a])]);
      await fleet.hop([b]);
    }
    await b.link.commands.shift()!();
    const [lateReply] = b.link.replies.splice(0);
    b.isPaused = true;
    expect(await fleet.time(onA.evict('other'))).toEqual({ result: true, ms: 0 });

    jest.spyOn(b.link, 'call').mockRejectedValueOnce(new CachewallError('UNAVAILABLE', 'the coordinator is gone'));
    const later = onB.getOrLoad('other', () => 'new');
    await fleet.rest();
    expect(b.fleet.isCutOff).toBe(true);
    lateReply!();
    b.isPaused = false;
    expect((await fleet.time(later)).result).toBe('new');
    await fleet.time(earlier);
  });

  it('fetches what an instance missed, when it finds a gap in the evictions', async () => {
    await fleet.time(onB.getOrLoad('bystander', () => 'kept'));
    const writing = onA.evict('key');
    await fleet.drain([a]);
    b.channel.inbox.length = 0;
    expect(await fleet.time(Promise.all([writing, onA.evict('another')]))).toEqual({ result: [true, true], ms: 0 });
    expect([onB.peek('key'), onB.peek('bystander')]).toEqual([undefined, 'kept']);
  });

  it('keeps the memory of an instance that was paused and missed nothing', async () => {
    b.isPaused = true;
    await fleet.advance(5 * LEASE_MS);
    b.isPaused = false;
    await fleet.advance(1500);
    expect(onB.peek('key')).toBe('old');
  });

  it.each([
    ['reaches back', async () => {}, 'old'],
    ['has been lost', () => fleet.redis.del('sim:{hub}:log'), undefined],
    ['is damaged', () => fleet.redis.lset('sim:{hub}:log', 300, '["evicted"'), undefined],
  ])(
    'keeps the memory of an instance that missed 600 evictions only if it can read them: the log %s',
    async (_, harm, left) => {
      await fleet.time(onB.getOrLoad(599, () => 'evicted'));
      b.isPaused = b.channel.isDeaf = true;
      for (let key = 0; key < 600; key++) await fleet.time(onA.evict(key));
      await harm();
      b.isPaused = b.channel.isDeaf = false;
      await fleet.advance(1500);
      expect([onB.peek('key'), onB.peek(599)]).toEqual([left, undefined]);
    },
  );

  it('caches again after Redis has lost the hub, without waiting for a heartbeat', async () => {
    for (const instance of [a, b]) await fleet.time(instance.caches.declare('unmarked', {}).get('key'));
    await fleet.redis.flushall();
    // The first finds no hub. The second finds one of an epoch that it has not heard of.
    for (const instance of [a, b]) {
      const cache = instance.caches.declare<string>('unmarked', {});
      const load = jest.fn(() => 'loaded');
      for (let read = 0; read < 10; read++) {
        const reading = cache.getOrLoad(instance.channel.instance, load);
        // A fill waits for turns of the event loop between its commands, and one drain does not span those.
        for (let turn = 0; turn < 10; turn++) await fleet.drain();
        expect(await fleet.time(reading)).toEqual({ result: 'loaded', ms: 0 });
      }
      expect(load).toHaveBeenCalledTimes(2);
    }
  });
});

describe('a failover that loses evictions, on a simulated clock', () => {
  const start = useSimulation();

  /** Keys 1 and 2 are in Redis, and 1 is evicted after the replica's last update. */
  async function lose(beforehand?: (fleet: Simulation) => Promise<unknown>) {
    const fleet = await start(3);
    await beforehand?.(fleet);
    await fleet.advance(LEASE_MS + 250);
    const caches = fleet.instances.map(({ caches }) => caches.declare<string>('rows', { ttl: '1h', local: false }));
    for (const key of [1, 2]) await fleet.time(caches[0]!.getOrLoad(key, () => 'old'));
    await fleet.replicate();
    const readOn = async (at: number) =>
      (await fleet.time(Promise.all([1, 2].map((key) => caches[at]!.get(key))))).result;
    return { fleet, caches, readOn };
  }

  it('is repaired by any instance that heard them, though the writer is gone', async () => {
    const { fleet, caches, readOn } = await lose();
    await fleet.time(caches[0]!.evict(1));
    fleet.instances[0]!.isPaused = true;
    await fleet.failOver();
    await fleet.advance(RECOVERY_MS + 250);
    expect(await readOn(1)).toEqual([undefined, 'old']);
  });

  it.each([
    ['', undefined],
    [', after a flush', ({ redis }: Simulation) => redis.flushall()],
    [', after the coordinator was evicted', async ({ redis }: Simulation) => redis.del(await redis.keys('*{hub}'))],
  ])('lets nobody read until the one instance that heard them is back%s', async (_, beforehand) => {
    const { fleet, caches, readOn } = await lose(beforehand);
    const others = fleet.instances.slice(1);
    for (const other of others) other.isPaused = other.channel.isDeaf = true;
    await fleet.time(caches[0]!.evict(1));
    fleet.instances[0]!.isPaused = true;
    await fleet.failOver();
    for (const other of others) other.isPaused = false;
    expect(await readOn(1)).toEqual([undefined, undefined]);
    fleet.instances[0]!.isPaused = false;
    await fleet.advance(500);
    expect(await readOn(1)).toEqual([undefined, 'old']);
  });

  it.each([
    ['keeps entries after a restart from AOF, if those who return missed only the last moment', 0, true, 'old'],
    ['voids everything if they were out of touch for longer', 200, true, undefined],
    ['voids everything if they missed the last moment that a replica has', 0, false, undefined],
  ])('%s', async (_, outOfTouchMs, hasOwnAof, expected) => {
    const { fleet, readOn } = await lose();
    const [writer, ...others] = fleet.instances as [Instance, Instance, Instance];
    const unread = writer.caches.declare('unread', {});
    await fleet.advance(LEASE_MS);
    for (const other of others) other.isPaused = other.channel.isDeaf = true;
    await fleet.time(unread.evict(1));
    await fleet.advance(outOfTouchMs);
    await fleet.time(unread.evict(2));
    await fleet.replicate();
    writer.isPaused = true;
    for (const { link } of others) link.hasOwnAof = hasOwnAof;
    await fleet.failOver();
    for (const other of others) other.isPaused = other.channel.isDeaf = false;
    await fleet.advance(RECOVERY_MS + 250);
    expect(await readOn(1)).toEqual([expected, expected]);
  });

  it('voids everything if more were lost than any instance keeps', async () => {
    const { fleet, caches, readOn } = await lose();
    await fleet.time(caches[0]!.evictMany(Array.from({ length: 12_000 }, (_, at) => at + 3)));
    await fleet.failOver();
    await fleet.advance(500);
    expect(await readOn(1)).toEqual([undefined, undefined]);
  });

  it.each([1, 2])('voids everything if an unidentified server has reused one of %i lost numbers', async (lost) => {
    const { fleet, caches, readOn } = await lose();
    const [, knower, other] = fleet.instances as [Instance, Instance, Instance];
    other.channel.isDeaf = other.isPaused = true;
    for (const key of [1, 4].slice(0, lost)) await fleet.time(caches[0]!.evict(key));
    await fleet.failOver();
    for (const instance of fleet.instances) Object.assign(instance.link, { runId: undefined });
    fleet.instances[0]!.isPaused = knower.isPaused = true;
    other.isPaused = false;
    await fleet.advance(250);
    await fleet.time(caches[2]!.evict(3));
    knower.isPaused = false;
    await fleet.advance(RECOVERY_MS + 250);
    expect(await readOn(1)).toEqual([undefined, undefined]);
  });
});

it.each([
  [LEASE_MS - 50, undefined],
  [LEASE_MS + 50, 'stalling'],
])('takes %i ms without a heartbeat for a freeze only if that is a whole lease', (gapMs, objection) => {
  const clock = jest.spyOn(performance, 'now').mockReturnValue(0);
  const policy = new LeasePolicy(true);
  clock.mockReturnValue(gapMs);
  policy.noticeFreeze();
  clock.mockRestore();
  expect(policy.objection).toBe(objection);
});
