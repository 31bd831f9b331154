import { PLACEHOLDER, toKept } from '../members.js';
import { inTurns, joined, Pace, range } from '../pace.js';
import { Buckets } from './buckets.js';
import type { Kind } from './kind.js';

const HEAP_BYTES_PER_MEMBER = 56;

/** Takes and gives members in their stored form. */
export interface SetReader {
  readonly size: number;
  members(): Promise<string[]>;
  hasEach(members: readonly string[]): Promise<boolean[]>;
}

const empty = memoryReader(new Set());

/** Redis sets, with each member in the one that its digest picks. */
export const setKind: Kind<SetReader, { readonly size: number }> = {
  absent: empty,

  async gather(loaded, intake) {
    const what = `${intake.label}: a member that "load" gave`;
    const members = new Set<string>();
    await intake.each(loaded, (element) => {
      const member = toKept(element, what);
      intake.weigh(Buffer.byteLength(member));
      members.add(member);
    });
    const { size } = members;
    return {
      size,
      heapBytes: intake.bytes + size * HEAP_BYTES_PER_MEMBER,
      reader: memoryReader(members),
      split: async (generation) => ({
        layout: { size },
        parts: await Buckets.sizedFor(generation, size, intake.bytes).sets(members, intake.pace),
      }),
    };
  },

  readerOf(parts, { size }) {
    if (size === 0) return empty;
    const membersOf = async (part: number): Promise<string[]> =>
      (await parts.text<string>(part, ['SMEMBERS'])).filter((member) => member !== PLACEHOLDER);
    return {
      size,
      members: async () => joined(await inTurns(range(0, parts.count), membersOf)),
      hasEach: (members) =>
        new Buckets(parts.generation, parts.count).ask(members, async (part, asked) =>
          (await parts.text<number>(part, ['SMISMEMBER', ...asked])).map(Boolean),
        ),
    };
  },
};

function memoryReader(held: ReadonlySet<string>): SetReader {
  return {
    size: held.size,
    members: () => Promise.resolve([...held]),
    async hasEach(members) {
      const answers: boolean[] = [];
      await new Pace().each(members, (member) => answers.push(held.has(member)));
      return answers;
    },
  };
}
