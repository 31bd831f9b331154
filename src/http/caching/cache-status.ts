import type { Exchange } from '../exchange.js';

/** `X-Cache` for people, and `Cache-Status` as RFC 9211 has it. */
export type CacheStatus = Readonly<Record<'x-cache' | 'cache-status', string>>;

export function cacheStatus(word: 'HIT' | 'MISS' | 'STALE' | 'BYPASS', parameters: string): CacheStatus {
  return { 'x-cache': word, 'cache-status': `cachewall; ${parameters}` };
}

export const HIT: CacheStatus = cacheStatus('HIT', 'hit');

/** `refusal` says why the reply is not stored. */
export function miss(refusal?: string): CacheStatus {
  return cacheStatus('MISS', refusal ? `fwd=miss; detail=${refusal}` : 'fwd=miss');
}

export function label(exchange: Exchange, status: CacheStatus): void {
  for (const [name, value] of Object.entries(status)) exchange.setHeader(name, value);
}

export function bypass(exchange: Exchange, reason: string): void {
  label(exchange, cacheStatus('BYPASS', `fwd=bypass; detail=${reason}`));
  exchange.next();
}
