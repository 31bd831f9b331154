import process from 'node:process';

/** Milliseconds on the monotonic clock. Fake timers move it, and it needs no global getter, as `performance` does. */
export function now(): number {
  const time = process.hrtime();
  return time[0] * 1e3 + time[1] * 1e-6;
}

/** Resolves after `ms`, without keeping the process alive. */
export function pause(ms: number): Promise<void> {
  return new Promise((resolve) => setTimeout(resolve, ms).unref());
}
