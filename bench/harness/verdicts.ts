import type { Standing } from './race.js';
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
    const rival = others
      .filter(({ contender }) => against?.includes(contender) ?? true)
      .reduce((fastest, other) => (other.perSecond > fastest.perSecond ? other : fastest));
    return { path: name, ours: ours!, rival, ratio: ours!.perSecond / rival.perSecond, atLeast };
  });
}

export function isMissed({ ratio, atLeast = 0 }: Verdict): boolean {
  return ratio < atLeast;
}
