export const LONGEST_KEY = 255;

/** An RFC 9651 string. Parameters after it mean nothing here. */
const QUOTED = /^"((?:[ !#-[\]-~]|\\["\\])*)"(?:;[!-+\--~ ]*)?$/;
/** Node joins repeated headers with a comma, so a bare key must not hold one. */
const BARE = /^[ !#-+\--~]+$/;

/** The key in an Idempotency-Key header, quoted or bare. Undefined unless it holds exactly one valid key. */
export function parseIdempotencyKey(header: string): string | undefined {
  // Every character of the longest key may be escaped.
  if (header.length > 4 * LONGEST_KEY) return undefined;
  const text = header.trim();
  const key = BARE.test(text) ? text : QUOTED.exec(text)?.[1]!.replace(/\\(.)/g, '$1');
  return key && key.trim() !== '' && key.length <= LONGEST_KEY ? key : undefined;
}
