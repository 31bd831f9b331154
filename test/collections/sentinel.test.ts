import { describe, expect, test } from '@jest/globals';
import { useFleet } from '../support/fleet.js';
import { startSentinel } from '../support/topologies.js';
import { eventually } from '../support/wait.js';
import { texts } from './behaviour.js';

describe('a collection on Sentinel', () => {
  const fleet = useFleet();

  test('is shared, answered through a failover, and evicted on the new primary', async () => {
    const group = fleet.own(await startSentinel());
    const members = await Promise.all([fleet.join(group.options), fleet.join(group.options)]);
    let rows = texts(2000, 0);
    const [a, b] = members.map(({ wall }) => wall.list<string>('feed', { load: () => rows }));
    const whole = () => ({ items: rows, total: rows.length });
    for (const list of [a!, b!]) expect(await list.page(1, { limit: 2000 })).toEqual(whole());
    expect(a!.stats().loads + b!.stats().loads).toBe(1);

    await group.failover();
    expect(await b!.page(1, { limit: 2000 })).toEqual(whole());

    rows = texts(1500, 7);
    await eventually(async () => expect(await a!.evict(1)).toBe(true));
    await eventually(async () => {
      expect(await b!.page(1, { limit: 2000 })).toEqual(whole());
      await b!.page(2);
      expect(await group.primary().admin.keys('*list/feed:1:register:2')).toHaveLength(1);
    });
  }, 60_000);
});
