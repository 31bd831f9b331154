import type { Tape } from './tape.js';
import { isWide, SHORTEST_VIEW } from './text.js';

// Sizes in 64-bit V8, which Node builds without pointer compression.
const SNAPSHOT = 120;
const SLOT = 8;
const BOXED = 16;
const STRING = 20;
const VIEW = 32;
const BUILT_OBJECT = 64;
const BUILT_MEMBER = 16;

/** The memory that a tape keeps alive, with that of one built value if it is `shared`. */
export function heapSize(tape: Tape, shared: boolean, wideCharacters = countWide(tape)): number {
  let bytes = SNAPSHOT + wideCharacters + tape.length * (shared ? SLOT + BUILT_MEMBER : SLOT);
  for (const item of tape) {
    if (typeof item === 'string') {
      const { length } = item;
      bytes += STRING + length + (length < SHORTEST_VIEW ? 0 : VIEW);
    } else if (typeof item === 'number') {
      if ((item | 0) !== item) bytes += BOXED;
    } else if (typeof item === 'object') {
      if (item !== null) bytes += shared ? 2 * item.ownBytes() + BUILT_OBJECT : item.ownBytes();
    } else if (typeof item === 'bigint') {
      bytes += BOXED + SLOT + (BigInt.asIntN(64, item) === item ? 0 : item.toString(16).length >> 1);
    }
  }
  return bytes;
}

function countWide(tape: Tape): number {
  let count = 0;
  for (const item of tape)
    if (typeof item === 'string' && item.length >= SHORTEST_VIEW && isWide(item)) count += item.length;
  return count;
}
