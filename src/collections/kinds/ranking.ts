import { CachewallError } from '../../common/errors.js';
import type { Intake } from '../intake.js';
import { describe, fromStored, toKept } from '../members.js';
import { inTurns, joined, Pace, range } from '../pace.js';
import type { StoredParts } from '../redis/stored-parts.js';
import type { Ranked } from '../types.js';
import { Buckets } from './buckets.js';
import { type Kind, type Part, PART_ELEMENTS } from './kind.js';
import { inRankOrder } from './rank-order.js';
import { cutIntoRuns, endsOf, firstWhere, spansOf } from './runs.js';

const HEAP_BYTES_PER_MEMBER = 130;

export interface RankingReader {
  top(count: number): Promise<Ranked[]>;
  /** Takes the member in its stored form. */
  rank(member: string): Promise<number | null>;
  between(min: number, max: number): Promise<Ranked[]>;
}

interface RankingLayout {
  readonly ends: readonly number[];
  /** The lowest score in each run. */
  readonly floors: readonly number[];
}

/** Redis sorted sets, each with one run of the order. If there are several, hashes from member to rank follow them. */
export const rankingKind: Kind<RankingReader, RankingLayout> = {
  absent: memoryReader([], new Map()),

  async gather(loaded, intake) {
    const { pace } = intake;
    const scores = new Map<string, number>();
    await intake.each(loaded, (element) => {
      const { member, score } = checked(element, intake);
      scores.set(member, score);
    });
    const order = await inRankOrder(scores, pace);
    // The scores are no longer needed, and their table is reused for the ranks.
    const ranks = scores;
    await pace.each(order.keys(), (rank) => ranks.set(order[rank]!.member, rank));
    return {
      size: order.length,
      heapBytes: intake.bytes + order.length * HEAP_BYTES_PER_MEMBER,
      reader: memoryReader(order, ranks),
      async split(generation) {
        const runs = cutIntoRuns(order, PART_ELEMENTS, ({ member }) => member.length);
        const parts: Part[] = [];
        await pace.each(runs, (run) => parts.push(sortedSetOf(run)), PART_ELEMENTS);
        if (runs.length > 1) parts.push(...(await new Buckets(generation, runs.length).hashes(ranks, pace)));
        return { layout: { ends: endsOf(runs), floors: runs.map((run) => run.at(-1)!.score) }, parts };
      },
    };
  },

  readerOf: (parts, layout) => (layout.ends.length === 0 ? rankingKind.absent : redisReader(parts, layout)),
};

function checked(element: unknown, intake: Intake): Ranked {
  const { member, score } = (element ?? {}) as Partial<Ranked>;
  const kept = toKept(member, `${intake.label}: a member that "load" gave`);
  assertScore(score, `${intake.label}: a score that "load" gave`);
  intake.weigh(Buffer.byteLength(kept));
  // Redis does not keep the sign of zero.
  return { member: kept, score: score + 0 };
}

export function assertScore(score: unknown, what: string): asserts score is number {
  if (typeof score === 'number' && !Number.isNaN(score)) return;
  throw new CachewallError('INVALID_ARGUMENT', `${what} must be a number, but it is ${describe(score)}`);
}

function sortedSetOf(run: readonly Ranked[]): Part {
  const args: string[] = [];
  for (const { member, score } of run) args.push(String(score), member);
  return { command: 'ZADD', args };
}

function memoryReader(order: readonly Ranked[], ranks: ReadonlyMap<string, number>): RankingReader {
  const copy = async (from: number, to: number): Promise<Ranked[]> => {
    const copies: Ranked[] = [];
    await new Pace().each(order.slice(from, to), ({ member, score }) =>
      copies.push({ member: fromStored(member), score }),
    );
    return copies;
  };
  return {
    top: (count) => copy(0, count),
    rank: (member) => Promise.resolve(ranks.get(member) ?? null),
    between: (min, max) =>
      copy(
        firstWhere(order, ({ score }) => score <= max),
        firstWhere(order, ({ score }) => score < min),
      ),
  };
}

function redisReader(parts: StoredParts, { ends, floors }: RankingLayout): RankingReader {
  const runs = ends.length;
  const read = async (part: number, command: (string | number)[], expected?: number): Promise<Ranked[]> => {
    const reply = await parts.text<string>(part, [...command, 'WITHSCORES'], expected && 2 * expected);
    return range(0, reply.length / 2).map((at) => ({
      member: fromStored(reply[2 * at]!),
      score: Number(reply[2 * at + 1]!.replace('inf', 'Infinity')),
    }));
  };
  return {
    async top(count) {
      const spans = spansOf(ends, 0, count);
      return joined(await inTurns(spans, ([part, , last]) => read(part, ['ZREVRANGE', 0, last], last + 1)));
    },
    async rank(member) {
      const [rank] = await (runs === 1
        ? parts.text<number | null>(0, ['ZREVRANK', member])
        : parts.text<string | null>(runs + new Buckets(parts.generation, runs).of(member), ['HGET', member]));
      return rank === null ? null : Number(rank);
    },
    async between(min, max) {
      const first = firstWhere(floors, (floor) => floor <= max);
      const last = firstWhere(floors, (floor) => floor < min);
      const touched = range(first, Math.min(last + 1, runs));
      return joined(await inTurns(touched, (part) => read(part, ['ZREVRANGEBYSCORE', max, min])));
    },
  };
}
