export const WAVES = 36;
export const WAVE_SIZE = 50;
export const WAVE_MS = 200;
/** Where a side's run is cut short on a machine that cannot keep up. */
export const DEADLINE_MS = 45_000;

const FIRST_UNKNOWN_ID = 1_000_000;

export interface Plan {
  /** Put in the empty cache just before the first wave. */
  cached: number[];
  idsOf(wave: number): number[];
}

const oneWave = (idAt: (place: number) => number): number[] => Array.from({ length: WAVE_SIZE }, (_, at) => idAt(at));

export const POPULAR_IDS = oneWave((place) => place + 1);

/** Both sides get exactly these requests. */
export const PLANS = {
  penetration: { cached: [], idsOf: (wave) => oneWave((place) => FIRST_UNKNOWN_ID + wave * WAVE_SIZE + place) },
  breakdown: { cached: [1], idsOf: () => oneWave(() => 1) },
  avalanche: { cached: POPULAR_IDS, idsOf: () => POPULAR_IDS },
} satisfies Record<string, Plan>;
