/** Milliseconds on the monotonic clock. It reads the global each time, so that a user's fake timers move it. */
export function now(): number {
  // Quicker than the bare global, which is a getter.
  return globalThis.performance.now();
}

/** Resolves after `ms`, without keeping the process alive. */
export function pause(ms: number): Promise<void> {
  return new Promise((resolve) => setTimeout(resolve, ms).unref());
}
