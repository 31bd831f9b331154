/** The memory that a wall's embedded ledgers share. */
export class Budget {
  readonly bytes: number;
  readonly #reclaimers: (() => void)[] = [];
  #used = 0;

  constructor(bytes: number) {
    this.bytes = bytes;
  }

  /** `reclaim` gives back the memory of expired records. */
  onPressure(reclaim: () => void): void {
    this.#reclaimers.push(reclaim);
  }

  /** False if there is no room: a live record is never dropped to make some. */
  take(bytes: number): boolean {
    if (this.#used + bytes > this.bytes) for (const reclaim of this.#reclaimers) reclaim();
    if (this.#used + bytes > this.bytes) return false;
    this.#used += bytes;
    return true;
  }

  giveBack(bytes: number): void {
    this.#used -= bytes;
  }
}
