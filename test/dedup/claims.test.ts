import { describe, expect, it } from '@jest/globals';
import * as fc from 'fast-check';
import type { DedupLayout } from '../../src/dedup/types.js';
import { recordDigest } from '../../src/dedup/store.js';
import { range } from '../support/range.js';
import { eventually, uniquePrefix } from '../support/wait.js';
import { code, useFleet, useServers } from './fleet.js';

const LAYOUTS: DedupLayout[] = ['packed', 'bitmap', 'intset', 'hash', 'key'];
const { start } = useFleet();
const { running, targets } = useServers();
const onRedis = (['Redis', 'Cluster'] as const).flatMap((where) => LAYOUTS.map((layout) => ({ where, layout })));

describe.each([...onRedis, { where: 'embedded', layout: 'packed' } as const])(
  '$layout on $where',
  ({ where, layout }) => {
    const open = (window: number | string = '1h') =>
      start({ redis: targets[where](), prefix: uniquePrefix() }).dedup('track', { window, layout });

    it('lets one of many concurrent claims win', async () => {
      const track = open();
      const wins = await Promise.all(range(100).map(() => track.claim('id', 3)));
      expect(wins.filter(Boolean)).toHaveLength(1);
    });

    it('tells apart every slot of an id, and ids that look alike', async () => {
      const track = open();
      const alike = ['a', 'a:1', ['a', 1], '{a}', '"a"', '\ud800', '\ud801', 'x'.repeat(5000), "'); error('"];
      const events = [
        ...range(1024)
          .map((slot) => ({ id: 7, slot }))
          .reverse(),
        ...alike,
      ];
      expect(await track.claimMany(events)).toEqual(events.map(() => true));
      expect(await track.claimMany(events)).toEqual(events.map(() => false));
      expect(await track.claim('7', 1023)).toBe(false);
    });

    it('behaves as a set under any claims and releases of one tick', async () => {
      const track = open();
      await track.claim('warm');
      const step = fc.tuple(fc.boolean(), fc.nat(2), fc.constantFrom(0, 1, 7, 8, 127, 128, 1023));
      const model = new Set<string>();
      for (const steps of await fc.sample(fc.array(step, { maxLength: 30, size: 'max' }), { seed: 4, numRuns: 20 })) {
        const expected = steps.map(([release, id, slot]) =>
          release ? model.delete(`${id}/${slot}`) : model.size < model.add(`${id}/${slot}`).size,
        );
        const answers = steps.map(([release, id, slot]) => (release ? track.release(id, slot) : track.claim(id, slot)));
        expect(await Promise.all(answers)).toEqual(expected);
      }
    });

    it('remembers for the window, and then forgets however often the event repeats', async () => {
      const track = open(300);
      await track.claim('warm');
      const before = performance.now();
      expect(await track.claim('id', 2)).toBe(true);
      await eventually(async () => expect(await track.claim('id', 2)).toBe(true));
      expect(performance.now() - before).toBeGreaterThanOrEqual(298);
    });
  },
);

describe.each(LAYOUTS)('the keys of %s', (layout) => {
  it('all expire between one window and one and a half', async () => {
    const prefix = uniquePrefix();
    const track = start({ redis: running.server.url, prefix }).dedup('track', { window: '10h', layout });
    await track.claimMany(range(300).map((id) => ({ id, slot: id % 3 })));
    await Promise.all([track.release('never claimed', 900), track.release(1, 1)]);
    const keys = await running.server.admin.keys(`${prefix}:*`);
    const hours = (await Promise.all(keys.map((key) => running.server.admin.pttl(key)))).map((ms) => ms / 3_600_000);
    expect(Math.min(...hours)).toBeGreaterThan(9.9);
    expect(Math.max(...hours)).toBeLessThanOrEqual(15);
  });

  it('outlast a change to a shorter window', async () => {
    const options = { redis: running.server.url, prefix: uniquePrefix() };
    await start(options).dedup('track', { window: '1h', layout }).claim('old');
    const short = start(options).dedup('track', { window: 100, layout });
    await short.claimMany([{ id: 'old', slot: 1 }, 'new']);
    await eventually(async () => expect(await short.claim('new')).toBe(true));
    expect(await short.claim('old')).toBe(false);
    expect(await start(options).dedup('track', { window: '2h', layout }).claim('old')).toBe(false);
  });
});

describe('a change of layout', () => {
  it('is refused at start-up and on use while records are live, whatever onUnavailable says', async () => {
    const options = { redis: running.server.url, prefix: uniquePrefix() };
    await start(options).dedup('track', { window: '1h' }).claim('id');
    const next = start(options);
    const track = next.dedup('track', { window: '1h', layout: 'bitmap', onUnavailable: 'run' });
    await expect(track.claim('id')).rejects.toMatchObject(code('LEDGER_MISMATCH'));
    await expect(next.ready()).rejects.toThrow(/1\/packed/);
  });

  it('is accepted once they have expired', async () => {
    const options = { redis: running.server.url, prefix: uniquePrefix() };
    await start(options).dedup('track', { window: 100 }).claim('id');
    const track = start(options).dedup('track', { window: '1h', layout: 'key' });
    expect(await eventually(() => track.claim('id'))).toBe(true);
  });
});

describe('packed', () => {
  const bucketsOf = (prefix: string) => running.server.admin.keys(`${prefix}:d1:{track:0}:*`);

  it('grows without losing an id, in small compact buckets, for any slot', async () => {
    const prefix = uniquePrefix();
    const track = start({ redis: running.server.url, prefix }).dedup('track', { window: '1h' });
    const events = range(20_000).map((id) => ({ id, slot: (id * 37) % 1024 }));
    expect(await track.claimMany(events)).not.toContain(false);
    expect(await track.claimMany(events)).not.toContain(true);
    const buckets = await bucketsOf(prefix);
    const sizes = await Promise.all(buckets.map((key) => running.server.admin.hlen(key)));
    expect(sizes.reduce((sum, size) => sum + size)).toBe(20_000);
    expect(Math.max(...sizes)).toBeLessThanOrEqual(128);
    expect(20_000 / buckets.length).toBeGreaterThan(20);
    for (const key of buckets) expect(await running.server.admin.object('ENCODING', key)).toMatch(/listpack|ziplist/);
  }, 30_000);

  it('shrinks after a burst, dropping expired records and keeping live ones', async () => {
    const options = { redis: running.server.url, prefix: uniquePrefix() };
    const track = start(options).dedup('track', { window: '1h' });
    const { admin } = running.server;
    const ids = range(3000);
    await track.claimMany(ids);
    const idOf = new Map(ids.map((id) => [recordDigest(String(id)), id]));
    const grown = (await bucketsOf(options.prefix)).sort();
    // Ages the burst, bar one record in each bucket, and brings every bucket due. Only a claim sweeps a bucket, and
    // the salt is random, so the ids that return are read from the buckets: one from each, the last bucket's first.
    const [live, returning]: [number[], number[]] = [[], []];
    for (const key of grown) {
      const [kept, ...aged] = await admin.hkeysBuffer(key);
      await admin.hset(key, ...aged.flatMap((field) => [field, Buffer.from([0, 0, 0, 0, 1, 1])]));
      await admin.pexpire(key, 600_000);
      live.push(idOf.get(kept!.toString('latin1'))!);
      returning.unshift(idOf.get(aged[0]!.toString('latin1'))!);
    }
    expect(await track.claimMany(returning)).not.toContain(false);

    // One round of sweeps undoes the latest round of splits.
    const shrunk = await bucketsOf(options.prefix);
    expect(shrunk).toHaveLength(2 ** Math.floor(Math.log2(grown.length - 1)));
    const sizes = await Promise.all(shrunk.map((key) => admin.hlen(key)));
    expect(sizes.reduce((sum, size) => sum + size)).toBeLessThan(ids.length / 4);
    const remembered = new Set([...live, ...returning]);
    expect(await track.claimMany(ids)).toEqual(ids.map((id) => !remembered.has(id)));
  });

  it('spreads over the masters of a Cluster', async () => {
    const prefix = uniquePrefix();
    await start({ redis: targets.Cluster(), prefix }).dedup('track', { window: '1h' }).claimMany(range(1000));
    for (const { admin } of running.cluster.masters())
      expect((await admin.keys(`${prefix}:d1:*`)).length).toBeGreaterThan(40);
  });

  it('lets no repeat through while only part of a table has moved to another master', async () => {
    const prefix = uniquePrefix();
    const track = start({ redis: targets.Cluster(), prefix }).dedup('track', { window: '1h' });
    await track.claim('id');
    const found = await Promise.all(running.cluster.masters().map(({ admin }) => admin.keys(`${prefix}:d1:*}`)));
    const header = found.flat()[0]!;
    const from = running.cluster.masterOf(header);
    const to = running.cluster.masters().find((master) => master !== from)!;
    const slot = await from.admin.cluster('KEYSLOT', header);
    await to.admin.call('CLUSTER', 'SETSLOT', slot, 'IMPORTING', await from.admin.cluster('MYID'));
    await from.admin.call('CLUSTER', 'SETSLOT', slot, 'MIGRATING', await to.admin.cluster('MYID'));
    await from.admin.call('MIGRATE', '127.0.0.1', to.port, header, 0, 10_000);

    await expect(track.claim('id')).rejects.toMatchObject(code('UNAVAILABLE'));
    await running.cluster.moveSlots([slot], to);
    expect(await eventually(() => track.claim('id'))).toBe(false);
  }, 30_000);
});
