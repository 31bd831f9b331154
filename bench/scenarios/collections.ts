import type { Scenario } from '../harness/scenario.js';
import { HOUR, lineUp } from '../subjects/index.js';

const ITEMS = 200_000;
const PAGE = 20;

type Item = { id: number };

const feed = (): Item[] =>
  Array.from({ length: ITEMS }, (_, id) => ({ id, title: `Post ${id}`, authorId: id % 977, likes: id % 50 }));
const offsetOf = (turn: number): number => (turn * 7919) % (ITEMS - PAGE);
const isRight = (items: Item[], turn: number): boolean => items.length === PAGE && items[0]!.id === offsetOf(turn);

export const listPage: Scenario = {
  name: 'A page of a 200,000-item list, from Redis',
  targets: [{ atLeast: 100 }],
  contenders: {
    ...lineUp(
      ['cache-manager', 'layered-loader'],
      { tier: 'redis', load: () => ({ id: 0, items: feed() }) },
      async (open) => {
        const { read } = await open();
        const call = async (turn: number): Promise<Item[]> =>
          ((await read('feed')) as unknown as { items: Item[] }).items.slice(offsetOf(turn), offsetOf(turn) + PAGE);
        return { call, isRight };
      },
    ),
    cachewall: async (place) => {
      const wall = await (await import('../subjects/cachewall.js')).openWall(place);
      const list = wall.list('feed', { ttl: HOUR, load: feed });
      return { call: async (turn) => (await list.page('all', { offset: offsetOf(turn), limit: PAGE })).items, isRight };
    },
  },
};
