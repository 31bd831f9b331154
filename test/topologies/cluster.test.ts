import { describe, expect, it } from '@jest/globals';
import { breakerOpen, connected, entryKey, expectCoherent, HUB, useFleet } from '../support/fleet.js';
import { type RedisCluster, startCluster } from '../support/topologies.js';
import { eventually } from '../support/wait.js';
import { pausedLoader } from '../support/walls.js';
import { cutReplication } from './replication.js';

const IDS = Array.from({ length: 100 }, (_, id) => id);
const loadAs = (value: string) => (keys: number[]) => new Map(keys.map((key) => [key, value]));

describe('a Cluster of three masters', () => {
  const fleet = useFleet();

  async function joinTwo(cluster: RedisCluster, redisTimeout = 10_000) {
    const join = () => fleet.join(cluster.client({ lazyConnect: true }), { redisTimeout });
    return Promise.all([join(), join()]);
  }
  const idAwayFromHub = (cluster: RedisCluster) =>
    IDS.find((id) => cluster.masterOf(entryKey(id)) !== cluster.masterOf(HUB))!;

  it('takes batches, tags, versions, filters and 100 scripts at once, also while slots move', async () => {
    const cluster = fleet.own(await startCluster());
    const [a, b] = await joinTwo(cluster);
    const options = { version: 2, tags: ['all'], ttl: '1h', filter: { source: () => IDS, capacity: 1000 } };
    const [onA, onB] = [a, b].map(({ wall }) => wall.cache<string>('filtered', options));
    await Promise.all([a.wall.ready(), b.wall.ready()]);
    await expectCoherent(a, b);

    await onA!.getManyOrLoad(IDS, loadAs('loaded'));
    expect(new Set(await onB!.getManyOrLoad(IDS, loadAs('missed')))).toEqual(new Set(['loaded']));
    expect(new Set(await Promise.all(IDS.map((id) => onA!.set(id, 'set', { tags: [id] }))))).toEqual(new Set([true]));
    expect(new Set(await onB!.getManyOrLoad(IDS, loadAs('missed')))).toEqual(new Set(['set']));
    expect(await a.wall.evictTags(...IDS)).toBe(true);
    expect(new Set(await onB!.getManyOrLoad(IDS, loadAs('0')))).toEqual(new Set(['0']));
    await eventually(async () => expect(await onB!.mightExist('never')).toBe(false));
    for (const master of cluster.masters()) expect(await master.admin.dbsize()).toBeGreaterThan(10);
    expect(fleet.errors).toEqual([]);

    // While a slot is half moved a write may be deferred. Once it is confirmed or replayed, it shows.
    let version = 0;
    await cluster.moveSlots([entryKey(1, 'filtered'), entryKey(2, 'filtered'), HUB], undefined, async () => {
      const value = `${++version}`;
      const confirmed = await Promise.all([onA!.evict(1), a.wall.evictTags('all'), onA!.admit(`new ${value}`)]);
      const values = await onB!.getManyOrLoad(IDS, loadAs(value));
      if (confirmed.includes(false)) return;
      expect(new Set(values)).toEqual(new Set([value]));
      expect(await onB!.mightExist(`new ${value}`)).toBe(true);
    });
    await connected(a.wall, b.wall);
    expect(new Set(await onB!.getManyOrLoad(IDS, loadAs('3')))).toEqual(new Set(['3']));
    for (const id of ['new 1', 'new 2', 'new 3']) expect(await onB!.mightExist(id)).toBe(true);
    await eventually(() => expectCoherent(a, b));
    expect(fleet.errors.filter(({ message }) => message.includes('CROSSSLOT'))).toEqual([]);
  });

  it('finds every entry of a batch when some of its slots have moved to another master', async () => {
    const cluster = fleet.own(await startCluster());
    const [a] = await joinTwo(cluster);
    const cache = a.wall.cache<number>('moved', { ttl: '1h', local: false, version: 2 });
    await Promise.all(IDS.map((id) => cache.set(id, id)));
    const readAll = () => Promise.all(IDS.map((id) => cache.get(id)));
    await eventually(async () => expect(await readAll()).toEqual(IDS));

    await cluster.moveSlots([entryKey(1, 'moved'), entryKey(2, 'moved')]);
    expect(await readAll()).toEqual(IDS);
    expect(fleet.errors).toEqual([]);
  });

  it('renews and releases locks that were taken together in different slots', async () => {
    const cluster = fleet.own(await startCluster());
    const [a] = await joinTwo(cluster);
    const slow = pausedLoader();
    const read = a.rows.getManyOrLoad([1, 2, 3], (_, context) => slow.load(context));
    await slow.started;
    const onLocks = (command: string, ...args: number[]) =>
      Promise.all(
        [1, 2, 3].map((id) => cluster.masterOf(entryKey(id)).admin.call(command, `${entryKey(id)}:lock`, ...args)),
      );
    const outlast = () => onLocks('PEXPIRE', 600_000);

    expect(await outlast()).toEqual([1, 1, 1]);
    await eventually(async () => expect(Math.max(...((await onLocks('PTTL')) as number[]))).toBeLessThanOrEqual(2000));
    await outlast();
    slow.fail(new Error('down'));
    await expect(read).rejects.toThrow('down');
    await a.wall.close();
    expect(await onLocks('EXISTS')).toEqual([0, 0, 0]);
  });

  it('confirms no eviction on a master that is yet to be given the entry', async () => {
    const cluster = fleet.own(await startCluster());
    const [a, b] = await joinTwo(cluster);
    const [onA, onB] = [a, b].map(({ wall }) => wall.cache<string>('rows2', { version: 2, ttl: '1h' }));
    await onB!.getOrLoad(1, () => 'old');
    const key = entryKey(1, 'rows2');
    const from = cluster.masterOf(key);
    const to = cluster.masters().find((master) => master !== from)!;
    const slot = await from.admin.cluster('KEYSLOT', key);
    await to.admin.call('CLUSTER', 'SETSLOT', slot, 'IMPORTING', await from.admin.cluster('MYID'));
    await from.admin.call('CLUSTER', 'SETSLOT', slot, 'MIGRATING', await to.admin.cluster('MYID'));

    expect(await onA!.evict(1)).toBe(false);
    await cluster.moveSlots([slot], to);
    await connected(a.wall, b.wall);
    expect(await onB!.get(1)).toBeUndefined();
  });

  it('replays evictions that a failover lost, on the master of an entry and then on that of the hub', async () => {
    const cluster = fleet.own(await startCluster({ replicas: 1 }));
    const [a, b] = await joinTwo(cluster);
    const id = idAwayFromHub(cluster);
    await b.rows.getOrLoad('bystander', () => 'kept');

    for (const [key, evict] of [
      [entryKey(id), () => a.rows.evict(id)],
      [HUB, () => a.wall.evictTags(`of ${id}`)],
    ] as const) {
      const master = cluster.masterOf(key);
      expect(await b.rows.getOrLoad(id, () => 'old')).toBe('old');
      await cutReplication(master, cluster.replicaOf(master)!);
      expect(await evict()).toBe(true);
      const failover = cluster.failover(master);
      expect(await b.rows.getOrLoad(`during ${key}`, () => 'loaded')).toBe('loaded');
      await failover;
      await connected(a.wall, b.wall);
      expect(await b.rows.get(id)).toBeUndefined();
      await eventually(async () => expect(await b.rows.get('bystander')).toBe('kept'));
    }
    await eventually(() => expectCoherent(a, b));
  }, 120_000);

  it.each([
    ['reaches back', 'kept', false],
    ['is gone', undefined, false],
    ['is gone, with the list of masters', undefined, true],
  ])(
    'resurrects nothing when a master restarts from an old snapshot, the writer is gone, and the log %s',
    async (_, left, losesList) => {
      const cluster = fleet.own(await startCluster());
      const [a, b] = await joinTwo(cluster);
      const id = idAwayFromHub(cluster);
      const master = cluster.masterOf(entryKey(id));
      await b.rows.getOrLoad(id, () => 'old');
      const other = IDS.find((each) => each !== id && cluster.masterOf(entryKey(each)) === master)!;
      await b.rows.getOrLoad(other, () => 'kept');
      await eventually(async () => expect(await master.admin.exists(entryKey(other))).toBe(1));
      await master.admin.save();
      await a.rows.evict(id);
      await a.wall.close();
      if (!left) await cluster.masterOf(HUB).admin.del(`${HUB}:log`);
      if (losesList) await cluster.masterOf(HUB).admin.hdel(HUB, 'masters');
      await master.kill();
      await breakerOpen(b.wall);
      await master.restart();
      const seen = new Set();
      await eventually(async () => {
        seen.add(await b.rows.get(id));
        expect(b.wall.stats().redis).toBe('connected');
      });
      expect([...seen.add(await b.rows.get(id))]).toEqual([undefined]);
      const [c] = await joinTwo(cluster);
      expect([await c.rows.get(id), await c.rows.get(other)]).toEqual([undefined, left]);
    },
  );

  it.each([false, true])(
    'keeps its entries through a failover of each master in turn (full: %s)',
    async (isFull) => {
      const cluster = fleet.own(await startCluster({ replicas: 1 }));
      const [a] = await joinTwo(cluster);
      const cache = a.wall.cache<string>('rows2', { ttl: '1h', local: false });
      const readAll = async () => new Set(await Promise.all(IDS.map((id) => cache.get(id))));
      await cache.getManyOrLoad(IDS, loadAs('kept'));
      await eventually(async () => expect(await readAll()).toEqual(new Set(['kept'])));

      const home = cluster.masterOf(HUB);
      for (const master of [home, ...cluster.masters().filter((other) => other !== home)]) {
        const successor = await cluster.plannedFailover(master);
        if (isFull && master === home) await successor.admin.config('SET', 'maxmemory', 1);
        await eventually(async () => expect(await readAll()).toEqual(new Set(['kept'])));
      }
    },
    120_000,
  );

  it('lists the masters again when the coordinator is lost, so that a later instance doubts none of them', async () => {
    const cluster = fleet.own(await startCluster());
    const [a] = await joinTwo(cluster);
    const { admin } = cluster.masterOf(HUB);
    await a.rows.get(1);
    await admin.flushall();
    await a.rows.evict(2);
    await eventually(async () => expect((await admin.hget(HUB, 'masters'))?.split(' ')).toHaveLength(3));
    await a.rows.set(1, 'kept');
    await admin.del(`${HUB}:log`);

    const [later] = await joinTwo(cluster);
    expect(await later.rows.getOrLoad(1, () => 'loaded')).toBe('kept');
  });

  it('serves every read while a master is frozen, and recovers', async () => {
    const cluster = fleet.own(await startCluster());
    const [a, b] = await joinTwo(cluster, 500);
    const master = cluster.masterOf(entryKey(idAwayFromHub(cluster)));
    master.freeze();
    expect(new Set(await a.rows.getManyOrLoad(IDS, loadAs('loaded')))).toEqual(new Set(['loaded']));
    expect(fleet.errors[0]!.message).toContain(`${master.port} is unavailable`);
    expect(a.wall.stats().breaker).toBe('open');
    master.thaw();
    await eventually(() => expectCoherent(a, b), 30_000);
  });
});
