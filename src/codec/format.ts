import { ARRAY, DATE, MAP, REFERENCE, REGEXP, SET, SPARSE_ARRAY } from './built-ins.js';
import type { Item } from './tape.js';

/*
 * A stored tape:
 *
 *   version | items | token bytes | narrow bytes | tokens | narrow text (Latin-1) | wide text (UTF-16LE)
 *
 * The three sizes are 32 bits each, and all numbers are little-endian. There is one token for each item. Short texts
 * lie end to end after the tokens, so that one call turns many of them into a string. Both encodings are plain
 * copies of what V8 holds, and lose no lone surrogate.
 */
export const VERSION = 1;
export const HEADER_BYTES = 13;

/** Longer texts lie among the tokens. */
export const LONGEST_SHORT_TEXT = 127;

/** The first byte of a token. Below `Integer` it is the length of a short narrow text. */
export const Token = {
  /** Plus a whole number below `SMALL_INTEGERS`. */
  Integer: 128,
  /** Plus the place in `CONSTANTS`. */
  Constant: 192,
  /** Plus the place, below `NEAR_DEFINITIONS`, of an earlier definition. */
  NearDefinition: 208,
  /** 32 bits: the place of an earlier definition. */
  FarDefinition: 240,
  /** A `Signature`. */
  NewDefinition: 241,
  Int32: 242,
  Float64: 243,
  /** 8 bits of length. */
  ShortWideText: 244,
  /** 32 bits of length in bytes, then the text. */
  LongNarrowText: 245,
  LongWideText: 246,
  /** A text token with the sign, then the hexadecimal digits. */
  BigInt: 247,
  /** 8 bits of type, 32 bits of length, then the bytes. */
  Binary: 248,
  /** 32 bits of id, then the token of the step. */
  Anchor: 249,
} as const;

export const SMALL_INTEGERS = Token.Constant - Token.Integer;
export const NEAR_DEFINITIONS = Token.FarDefinition - Token.NearDefinition;

export const CONSTANTS: readonly Item[] = [
  ...[null, false, true, undefined],
  ...[ARRAY, DATE, REFERENCE, MAP, SET, REGEXP, SPARSE_ARRAY],
];
