import { redisSegment } from '../common/keys.js';

// Beside each entry, in its Cluster slot:
// - the fence holds a token. A write lands only if the token that it began with is still there; evicting deletes it.
// - the waiting flag tells the lock's holder that someone wants to be woken.
export const fenceKey = (key: string): string => `${key}:fence`;
export const lockKey = (key: string): string => `${key}:lock`;
export const waitingKey = (key: string): string => `${key}:waiting`;

/** Names one cache's keys in Redis. */
export class EntryKeys {
  /** What all of them start with. */
  readonly stem: string;
  readonly isVersioned: boolean;
  readonly versionSuffix: string;

  constructor(prefix: string, cache: string, version?: string | number) {
    this.stem = `${entriesPrefix(prefix)}${cache}:`;
    this.isVersioned = version !== undefined;
    this.versionSuffix = this.isVersioned ? `:v:${redisSegment(String(version))}` : '';
  }

  /** The name that all versions share. */
  keyOf(id: string): string {
    return `${this.stem}${redisSegment(id)}}`;
  }

  /** Where this version's entry is. */
  targetOf(key: string): string {
    return key + this.versionSuffix;
  }
}

export function entriesPrefix(prefix: string): string {
  return `${prefix}cache:{`;
}
