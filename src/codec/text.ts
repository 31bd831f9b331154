/** From this length on, V8 may keep a string as a view of another, or as a chain of pieces. */
export const SHORTEST_VIEW = 13;

const BEYOND_LATIN1 = /[\u0100-\uffff]/;

/** Whether a text needs two bytes for each character. */
export function isWide(text: string): boolean {
  return BEYOND_LATIN1.test(text);
}

/** The same text, holding no other memory: twenty characters cut from a huge reply would keep all of it alive. */
export function detached(text: string): string {
  return text.length < SHORTEST_VIEW ? text : ` ${text}`.slice(1);
}
