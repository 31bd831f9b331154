export type Severity = 'ok' | 'note' | 'warning' | 'problem';

/** What a server is for. `dedup` covers `once` too. */
export type Use = 'cache' | 'dedup' | 'both';

export type Check =
  | 'policy'
  | 'no-maxmemory'
  | 'nothing-to-evict'
  | 'memory-full'
  | 'evictions'
  | 'lazy-freeing'
  | 'compact-encoding'
  | 'config-forbidden'
  | 'bunched-expiry'
  | 'interrupted-delete';

/** How a finding bears on one use, in plain words. */
export interface Effect {
  severity: Severity;
  meaning: string;
}

export interface Observation {
  check: Check;
  summary: string;
  cache?: Effect;
  dedup?: Effect;
  fix?: string;
}

export interface Finding extends Observation {
  severity: Severity;
}

const MILDEST_FIRST: Severity[] = ['ok', 'note', 'warning', 'problem'];

export function effect(severity: Severity, meaning: string): Effect {
  return { severity, meaning };
}

export function worstOf(severities: (Severity | undefined)[]): Severity {
  return MILDEST_FIRST.findLast((severity) => severities.includes(severity)) ?? 'ok';
}

/** Weighs an observation for a use. With none stated, what breaks only one of the two is a warning. */
export function weigh(observation: Observation, use: Use | undefined): Finding | undefined {
  const { fix, ...finding } = observation;
  if (use === 'cache') delete finding.dedup;
  if (use === 'dedup') delete finding.cache;
  if (!finding.cache && !finding.dedup) return undefined;
  const [cache, dedup] = [finding.cache?.severity, finding.dedup?.severity];
  const worst = worstOf([cache, dedup]);
  const severity = worst === 'problem' && !use && cache !== dedup ? 'warning' : worst;
  return { ...finding, severity, ...(fix && severity !== 'ok' && { fix }) };
}
