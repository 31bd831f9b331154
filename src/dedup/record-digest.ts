import { hash } from 'node:crypto';

/** 96 bits: among a billion live ids, the odds that any two collide are below one in 10^11. */
export const DIGEST_BYTES = 12;
/** An id's slots are kept in pages of this many, so that a high slot costs no more than 16 bytes of bits. */
export const SLOTS_PER_PAGE = 128;

export function pageOf(slot: number): number {
  return Math.floor(slot / SLOTS_PER_PAGE);
}

/** The digest of one page of an id's slots, one byte to a character. */
export function recordDigest(id: string, slot = 0): string {
  // JSON escapes lone surrogates, which UTF-8 would fold into one character.
  const text = pageOf(slot) + JSON.stringify(id);
  return hash('sha256', text, 'binary').slice(0, DIGEST_BYTES);
}
