import { describe, expect, it, jest } from '@jest/globals';
import { useFleet } from '../support/fleet.js';
import { range } from '../support/range.js';
import { LOOPBACK, type RedisServer } from '../support/redis-server.js';
import { startCluster, startSentinel } from '../support/topologies.js';
import { eventually, gate } from '../support/wait.js';
import { deliverThrough } from './failover.js';
import { code } from './fleet.js';

jest.setTimeout(120_000);
const fleet = useFleet();
const HOUR = { window: '1h' } as const;
const EXACTLY_ONCE = { jobs: { twice: 0, never: 0 }, events: { twice: 0, never: 0 } };

const callsOf = async ({ admin }: RedisServer, command: string) =>
  Number(new RegExp(`cmdstat_${command}:calls=(\\d+)`).exec(await admin.info('commandstats'))?.[1] ?? 0);
const waited = async (primary: RedisServer) => {
  const before = await callsOf(primary, 'wait');
  await eventually(async () => expect(await callsOf(primary, 'wait')).toBeGreaterThan(before + 2));
};

async function addReplica(primary: RedisServer) {
  const replica = await fleet.redis({ args: ['--replicaof', LOOPBACK, String(primary.port)] });
  await primary.replicatedTo(replica);
  await eventually(async () => expect(await primary.admin.info('replication')).toMatch(`${replica.port},state=online`));
  return replica;
}

describe('a planned failover', () => {
  it('repeats and loses nothing under Sentinel', async () => {
    const sentinel = fleet.own(await startSentinel());
    const walls = range(2).map(() => fleet.create(sentinel.options));
    expect(await deliverThrough(walls, () => sentinel.plannedFailover())).toMatchObject(EXACTLY_ONCE);
  });

  it('repeats and loses nothing on a Cluster', async () => {
    const cluster = fleet.own(await startCluster({ replicas: 1 }));
    const walls = range(2).map(() => fleet.create(cluster.client({ lazyConnect: true })));
    const failover = () => cluster.plannedFailover(cluster.masters()[0]!);
    expect(await deliverThrough(walls, failover)).toMatchObject(EXACTLY_ONCE);
  });

  it('counts nothing that the old primary takes once one of its replicas is promoted, and records a run that spans it', async () => {
    const primary = await fleet.redis();
    const [promoted] = [await addReplica(primary), await addReplica(primary)];
    const proxy = await fleet.proxy(primary);
    const wall = fleet.create(proxy.url);
    const [jobs, events] = [wall.once('jobs'), wall.dedup('events', HOUR)];
    const [started, finish] = [gate(), gate<string>()];
    const spanning = jobs.run('spans', () => (started.open(), finish.promise));
    await Promise.all([started.promise, events.claim('before')]);

    await promoted.admin.replicaof('NO', 'ONE');
    const doomed = expect(events.claim('doomed')).rejects.toMatchObject(code('UNAVAILABLE'));
    finish.open('result');
    await waited(primary);
    const held = Promise.all([events.claim('held'), jobs.run('held', () => 'ran')]);
    proxy.retarget(promoted.port);

    await doomed;
    expect([await spanning, await held]).toEqual(['result', [true, 'ran']]);
    await eventually(async () => expect(await promoted.admin.hexists('app:o1:jobs:spans', 'done')).toBe(1));
    expect(await events.claimMany(['before', 'doomed', 'held'])).toEqual([false, true, false]);
  });
});

describe('waiting for replicas', () => {
  it('counts nothing on a primary whose only replica was promoted before the process started', async () => {
    const primary = await fleet.redis();
    const promoted = await addReplica(primary);
    await promoted.admin.replicaof('NO', 'ONE');
    await eventually(async () => expect(await primary.figure('connected_slaves')).toBe(0));
    const proxy = await fleet.proxy(primary);
    const events = fleet.create(proxy.url).dedup('events', HOUR);

    const doomed = expect(events.claim('doomed')).rejects.toMatchObject(code('UNAVAILABLE'));
    await waited(primary);
    proxy.retarget(promoted.port);
    await doomed;
    expect(await events.claim('doomed')).toBe(true);
  });

  it('holds up no cache read, keeps a short lease alive, and gives up on a replica that stays silent', async () => {
    const primary = await fleet.redis();
    const replica = await addReplica(primary);
    const [a, b] = [await fleet.join(primary.url), await fleet.join(primary.url)];
    const work = jest.fn(() => 'ran');
    const jobs = a.wall.once('jobs', { lease: '1s' });
    const rival = b.wall.once('jobs', { lease: '1s', waitForReplicas: false });
    await a.wall.ready();

    replica.freeze();
    const run = jobs.run('key', work);
    await waited(primary);
    const repeat = rival.run('key', work);
    expect(await a.rows.getOrLoad(1, () => 'loaded')).toBe('loaded');
    expect(work).not.toHaveBeenCalled();

    expect([await run, await repeat, await jobs.run('next', () => 'ran')]).toEqual(['ran', 'ran', 'ran']);
    expect(work).toHaveBeenCalledTimes(1);
    expect(fleet.errors.map(({ message }) => message)).toEqual([expect.stringContaining('goes on without it')]);
  });

  it('goes on under Sentinel when the replica has died', async () => {
    const sentinel = fleet.own(await startSentinel());
    const events = fleet.create(sentinel.options).dedup('events', HOUR);
    await events.claim('before');
    await sentinel.replica.kill();
    expect([await events.claim('first'), await events.claim('second')]).toEqual([true, true]);
    expect(fleet.errors.map(({ message }) => message)).toEqual([expect.stringContaining('goes on without it')]);
  });

  it('sends no WAIT without replicas, and one for a whole batch once there is one', async () => {
    const primary = await fleet.redis();
    const events = fleet.create(primary.url).dedup('events', HOUR);
    await events.claimMany(range(200));
    expect(await callsOf(primary, 'wait')).toBe(0);

    await addReplica(primary);
    await eventually(async () => {
      await events.claim(Math.random());
      const before = await callsOf(primary, 'wait');
      expect(await events.claimMany(range(256).map(() => Math.random()))).not.toContain(false);
      expect((await callsOf(primary, 'wait')) - before).toBe(1);
    });
  });

  it.each([
    ['WAIT is forbidden', ['-wait'], {}],
    ['INFO is forbidden', ['-info'], { allowEviction: true }],
    ['it is turned off', [], { waitForReplicas: false }],
  ])('is skipped when %s', async (_, rules, options) => {
    const primary = await fleet.redis();
    (await addReplica(primary)).freeze();
    await primary.admin.acl('SETUSER', 'app', 'on', '>secret', '~*', '&*', '+@all', ...rules);
    const wall = fleet.create(`redis://app:secret@${LOOPBACK}:${primary.port}`);
    expect(await wall.dedup('events', { ...HOUR, ...options }).claimMany([1, 1])).toEqual([true, false]);
    expect(await wall.once('jobs', options).run(1, () => 'ran')).toBe('ran');
    expect([await callsOf(primary, 'wait'), fleet.errors]).toEqual([0, []]);
  });
});

it('dedup carries on at the healthy masters of a Cluster while the one with its format marker is dead', async () => {
  const cluster = fleet.own(await startCluster({ args: ['--cluster-require-full-coverage', 'no'] }));
  const wall = fleet.create(cluster.client({ lazyConnect: true }));
  const [jobs, events] = [wall.once('jobs'), wall.dedup('events', HOUR)];
  await wall.ready();
  const dead = cluster.masterOf('app:dedup:events');
  await dead.kill();

  const runs = await Promise.allSettled(range(60).map((key) => jobs.run(key, () => 'ran')));
  expect(runs.map(({ status }) => status === 'fulfilled')).toEqual(
    range(60).map((key) => cluster.masterOf(`app:o1:jobs:${key}`) !== dead),
  );
  const claims = await Promise.allSettled(range(300).map((id) => events.claim(id)));
  const won = claims.filter((claim) => claim.status === 'fulfilled' && claim.value).length;
  expect(won).toBeGreaterThan(150);
  expect(won).toBeLessThan(250);
});
