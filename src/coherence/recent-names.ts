const NAMES_PER_GENERATION = 16_384;

type LastTwo = readonly [last: number, before: number];

/** Remembers, in bounded memory, at which ticks each name was last noted. */
export class RecentNames {
  /** The tick of the newest note or reset. */
  lastTick = 0;
  #current = new Map<string, LastTwo>();
  #previous = new Map<string, LastTwo>();
  #previousEndedAt = 0;
  #forgottenUpTo = 0;

  note(name: string, tick: number): void {
    this.#current.set(name, [tick, this.#find(name)?.[0] ?? 0]);
    this.lastTick = tick;
    if (this.#current.size < NAMES_PER_GENERATION) return;
    this.#forgottenUpTo = this.#previousEndedAt;
    this.#previous = this.#current;
    this.#previousEndedAt = tick;
    this.#current = new Map();
  }

  /** Counts every name as noted at this tick. */
  reset(tick: number): void {
    this.#current.clear();
    this.#previous.clear();
    this.lastTick = this.#previousEndedAt = this.#forgottenUpTo = tick;
  }

  /** How often the name was noted after the tick: 0, 1, or 2 for "more". What has been forgotten counts as 2. */
  timesSince(name: string, tick: number): number {
    if (tick >= this.lastTick) return 0;
    if (tick < this.#forgottenUpTo) return 2;
    const ticks = this.#find(name);
    return ticks ? Number(ticks[0] > tick) + Number(ticks[1] > tick) : 0;
  }

  #find(name: string): LastTwo | undefined {
    return this.#current.get(name) ?? this.#previous.get(name);
  }
}
