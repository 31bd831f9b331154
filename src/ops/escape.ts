import { isUtf8 } from 'node:buffer';
import { CachewallError, quote } from '../common/errors.js';

const UNSAFE_IN_TEXT = /[\p{C}\p{Z}\\]/gu;
const UNSAFE_IN_BINARY = /[^!-[\]-~]/g;

/**
 * A key's name as one word that is safe to print. Backslashes, spaces, control characters and bytes that are not
 * UTF-8 become `\xNN`, so different names never print alike.
 */
export function escapeKey(name: Buffer | string): string {
  if (typeof name !== 'string' && !isUtf8(name)) {
    return name.toString('latin1').replace(UNSAFE_IN_BINARY, (char) => hexOf(Buffer.from(char, 'latin1')));
  }
  return name.toString().replace(UNSAFE_IN_TEXT, (char) => hexOf(Buffer.from(char)));
}

/** The bytes of a name that `escapeKey` printed. */
export function unescapeKey(text: string): Buffer {
  const parts = text.split(/\\x([\da-fA-F]{2})/);
  if (parts.some((part) => part.includes('\\'))) {
    throw new CachewallError('INVALID_KEY', `In the escaped name ${quote(text)}, each backslash must begin \\xNN`);
  }
  return Buffer.concat(parts.map((part, index) => Buffer.from(part, index % 2 ? 'hex' : 'utf8')));
}

function hexOf(bytes: Buffer): string {
  return bytes.toString('hex').replace(/../g, '\\x$&');
}
