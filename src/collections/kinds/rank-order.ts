import { compareAsRedis } from '../members.js';
import type { Pace } from '../pace.js';
import type { Ranked } from '../types.js';
import { firstWhere } from './runs.js';

/**
 * Highest score first, and ties as `ZREVRANGE` gives them. Bare scores are sorted natively and only ties are compared
 * here, which is far quicker than comparing every pair of objects.
 */
export async function inRankOrder(scores: ReadonlyMap<string, number>, pace: Pace): Promise<Ranked[]> {
  const descending = new Float64Array(scores.size);
  let count = 0;
  await pace.each(scores.values(), (score) => (descending[count++] = score));
  descending.sort().reverse();

  const members = new Array<string>(count);
  /** At the first position of each score, how many members have it. */
  const tied = new Uint32Array(count);
  await pace.each(scores, ([member, score]) => {
    const first = firstWhere(descending, (other) => other <= score);
    members[first + tied[first]!++] = member;
  });

  const order: Ranked[] = [];
  while (order.length < count) {
    const first = order.length;
    const score = descending[first]!;
    const group = members.slice(first, first + tied[first]!);
    for (const member of group.length === 1 ? group : await pace.sort(group, (a, b) => compareAsRedis(b, a))) {
      order.push({ member, score });
      if (pace.isDue()) await pace.rest();
    }
  }
  return order;
}
