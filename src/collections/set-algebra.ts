import type { SetReader } from './kinds/set.js';
import { compareAsRedis, fromStored } from './members.js';
import { Pace } from './pace.js';
import type { Ask } from './queries.js';

// Worked out here from bounded reads: SINTER and its kin need one Cluster slot, and block Redis for their whole run.
export type SetOperation = (sets: readonly Ask<SetReader>[]) => Promise<string[]>;

/** Reads only the smallest set whole. */
export const intersection: SetOperation = async (sets) => {
  const sized = await Promise.all(sets.map(async (ask) => ({ ask, size: await ask(({ size }) => size) })));
  const smallestFirst = sized.sort((a, b) => a.size - b.size).map(({ ask }) => ask);
  return sift(smallestFirst, true);
};

export const difference: SetOperation = (sets) => sift(sets, false);

export const union: SetOperation = async (sets) => {
  const all = new Set<string>();
  for (const ask of sets) await new Pace().each(await ask((set) => set.members()), (member) => all.add(member));
  return [...all];
};

/** Members as users gave them, in an order that does not depend on where they were kept. */
export async function sorted(members: readonly string[]): Promise<string[]> {
  const pace = new Pace();
  const restored: string[] = [];
  await pace.each(members, (member) => restored.push(fromStored(member)));
  return pace.sort(restored, compareAsRedis);
}

/** The members of the first set that each of the others has, or that each lacks. */
async function sift([first, ...others]: readonly Ask<SetReader>[], isWanted: boolean): Promise<string[]> {
  let members = await first!((set) => set.members());
  for (const ask of others) {
    const found = await ask((set) => set.hasEach(members));
    members = members.filter((_, at) => found[at] === isWanted);
  }
  return members;
}
