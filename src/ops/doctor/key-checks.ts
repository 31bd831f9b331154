import { isHidden } from '../hiding-place.js';
import { prefixOf } from '../tally.js';
import type { Facts, SampledKey } from './facts.js';
import { effect, type Observation } from './finding.js';

// The default jitter spreads expiry over a tenth of the ttl, so a hundredth of it holds about a tenth of the keys.
const WINDOW_SHARE_OF_TTL = 0.01;
const BUNCHED_SHARE_OF_KEYS = 0.25;
const LEAST_KEYS = 200;
const LEAST_TTL_MS = 5000;

type Expiring = SampledKey & { expiresIn: number };

export function checkBunchedExpiry({ sample, population }: Facts): Observation | undefined {
  const expiring = sample.filter((key): key is Expiring => key.expiresIn !== undefined);
  const bunch = densestWindow(expiring.filter(({ expiresIn }) => expiresIn >= LEAST_TTL_MS));
  const keys = Math.round((bunch.length / sample.length) * population);
  if (!(keys >= LEAST_KEYS) || bunch.length < expiring.length * BUNCHED_SHARE_OF_KEYS) return undefined;
  const first = bunch[0]!.expiresIn;
  const span = Math.ceil((bunch.at(-1)!.expiresIn - first + 1) / 1000);
  const prefix = commonestPrefix(bunch);
  return {
    check: 'bunched-expiry',
    summary: `About ${keys} keys expire within ${span} s of each other, ${Math.round(first / 1000)} s from now${prefix && `, most often under ${prefix}`}`,
    cache: effect('warning', 'If they are cached values, their reads will all reach the database together.'),
    fix: "Add a random part to their ttl. Cachewall's caches do so unless jitter is 0.",
  };
}

export function checkLeftovers({ sample }: Facts): Observation | undefined {
  if (!sample.some(({ name }) => isHidden(name))) return undefined;
  const wasted = effect('warning', 'What is left of the key takes memory and never expires.');
  return {
    check: 'interrupted-delete',
    summary: 'An incremental `cachewall delete` is running, or was interrupted.',
    cache: wasted,
    dedup: wasted,
    fix: 'Finish it with `cachewall delete --resume`.',
  };
}

function densestWindow(keys: Expiring[]): Expiring[] {
  keys.sort((one, other) => one.expiresIn - other.expiresIn);
  let [bestStart, bestEnd, end] = [0, 0, 0];
  for (const [start, { expiresIn }] of keys.entries()) {
    while (end < keys.length && keys[end]!.expiresIn <= expiresIn * (1 + WINDOW_SHARE_OF_TTL)) end++;
    if (end - start > bestEnd - bestStart) [bestStart, bestEnd] = [start, end];
  }
  return keys.slice(bestStart, bestEnd);
}

function commonestPrefix(keys: SampledKey[]): string {
  const counts = new Map<string, number>();
  for (const prefix of keys.map(({ name }) => prefixOf(name, 1))) counts.set(prefix, (counts.get(prefix) ?? 0) + 1);
  return [...counts].reduce((most, entry) => (entry[1] > most[1] ? entry : most))[0];
}
