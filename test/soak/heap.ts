import { setFlagsFromString } from 'node:v8';
import { runInNewContext } from 'node:vm';

export const MIB = 2 ** 20;
/** Room for compiled code, and for bounded tables that fill over minutes, such as a filter's ring of recent ids. */
export const ALLOWED_GROWTH = 4 * MIB;

/** Gives a function that collects garbage and measures what is left, buffers included. */
export function heapMeter(): () => number {
  setFlagsFromString('--expose-gc');
  const collect = runInNewContext('gc');
  return () => {
    collect();
    const { heapUsed, arrayBuffers } = process.memoryUsage();
    return heapUsed + arrayBuffers;
  };
}

/**
 * The least of the second quarter of the samples and of the last: the first is warm-up, and a leak raises the floor
 * while a burst does not.
 */
export function heapFloors(samples: number[]): { early: number; late: number; isFlat: boolean } {
  const quarter = Math.floor(samples.length / 4);
  const [early, late] = [Math.min(...samples.slice(quarter, 2 * quarter)), Math.min(...samples.slice(-quarter))];
  return { early, late, isFlat: late - early <= ALLOWED_GROWTH };
}
