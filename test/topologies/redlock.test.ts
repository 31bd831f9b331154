import { describe, expect, it, jest } from '@jest/globals';
import { entryKey, useFleet } from '../support/fleet.js';
import { eventually } from '../support/wait.js';
import { pausedLoader } from '../support/walls.js';

describe('three Redlock nodes', () => {
  const fleet = useFleet();

  async function start(before?: 'kill') {
    const [redis, ...nodes] = await Promise.all([fleet.redis(), fleet.redis(), fleet.redis(), fleet.redis()]);
    if (before) await nodes[0][before]();
    const join = () => fleet.join(redis.url, { lockNodes: nodes.map(({ url }) => url), redisTimeout: '1s' });
    const [a, b] = await Promise.all([join(), join()]);
    await Promise.all([a.wall.ready(), b.wall.ready()]);
    return { redis, nodes, a, b };
  }

  it.each([
    ['killed', undefined, 'kill'],
    ['frozen', undefined, 'freeze'],
    ['down from the start', 'kill', 'kill'],
  ] as const)('allow one load per key with one of them %s', async (_, before, fault) => {
    const { redis, nodes, a, b } = await start(before);
    await nodes[0][fault]();
    const holder = pausedLoader<string>();
    const first = a.rows.getOrLoad(1, holder.load);
    await holder.started;
    const locks = await Promise.all([redis, ...nodes.slice(1)].map(({ admin }) => admin.exists(`${entryKey(1)}:lock`)));
    expect(locks).toEqual([0, 1, 1]);

    const load = jest.fn(() => 'twice');
    const second = b.rows.getOrLoad(1, load);
    await eventually(() => expect(b.rows.stats().lockWaits).toBe(1));
    holder.finish('once');
    expect(await Promise.all([first, second])).toEqual(['once', 'once']);
    expect(load).not.toHaveBeenCalled();
  });

  it('still load and share values with two of them down', async () => {
    const { nodes, a, b } = await start();
    await nodes[0].kill();
    nodes[1].freeze();
    expect(await a.rows.getOrLoad(1, () => 'loaded')).toBe('loaded');
    expect(await b.rows.get(1)).toBe('loaded');
  });
});
