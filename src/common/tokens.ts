import { randomBytes } from 'node:crypto';

export function randomId(): string {
  return randomBytes(9).toString('base64url');
}

/** Makes tokens that are unique in the fleet, without paying for randomness each time. */
export function tokenMaker(): () => string {
  const stem = randomId();
  let count = 0;
  return () => stem + (count++).toString(36);
}
