import slotOf from 'cluster-key-slot';

const MARK = 'cachewall-deleting:v1:';
const TAG_LENGTH = 4;
const HEAD = new RegExp(`^${MARK}\\{[\\da-z]{${TAG_LENGTH}}\\}:`);

/**
 * The name that a key has while it is drained: in the key's Cluster slot, so that RENAME is allowed, and derived from
 * the key alone, so that a later run finds what an interrupted one left.
 */
export class HidingPlaces {
  readonly #isCluster: boolean;
  readonly #tagsBySlot = new Map<number, string>();
  #tried = 0;

  constructor(isCluster: boolean) {
    this.#isCluster = isCluster;
  }

  of(name: Buffer): Buffer {
    const tag = this.#tagFor(this.#isCluster ? slotOf(name) : 0);
    return Buffer.concat([Buffer.from(`${MARK}{${tag}}:`), name]);
  }

  #tagFor(slot: number): string {
    while (!this.#tagsBySlot.has(slot)) {
      const tag = (this.#tried++).toString(36).padStart(TAG_LENGTH, '0');
      const itsSlot = slotOf(tag);
      if (!this.#tagsBySlot.has(itsSlot)) this.#tagsBySlot.set(itsSlot, tag);
    }
    return this.#tagsBySlot.get(slot)!;
  }
}

/** The glob for the hiding places of the keys that match `pattern`. */
export function hiddenPattern(pattern: string): string {
  return `${MARK}{${'?'.repeat(TAG_LENGTH)}}:${pattern}`;
}

export function isHidden(name: Buffer): boolean {
  return HEAD.test(name.toString('latin1', 0, 2 * MARK.length));
}
