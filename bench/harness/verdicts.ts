import { quantile, type Standing } from './race.js';
import type { Scenario } from './scenario.js';

export interface Verdict {
  path: string;
  ours: Standing;
  rival: Standing;
  ratio: number;
  atLeast: number | undefined;
}

export function verdictsOf({ name, targets = [{}] }: Scenario, [ours, ...others]: Standing[]): Verdict[] {
  return targets.map(({ against, atLeast }) => {
    return others
      .filter(({ contender }) => against?.includes(contender) ?? true)
      .map((rival) => ({ path: name, ours: ours!, rival, ratio: ratioOf(ours!, rival), atLeast }))
      .reduce((worst, other) => (other.ratio < worst.ratio ? other : worst));
  });
}

/** Round by round, since a shared machine's speed changes from one second to the next. */
function ratioOf(ours: Standing, rival: Standing): number {
  return quantile(
    ours.rates.map((rate, round) => rate / rival.rates[round]!),
    0.5,
  );
}

export function isMissed({ ratio, atLeast = 0 }: Verdict): boolean {
  return ratio < atLeast;
}
