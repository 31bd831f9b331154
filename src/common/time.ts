import { setImmediate } from 'node:timers';

/** Milliseconds on the monotonic clock. It reads the global each time, so that a user's fake timers move it. */
export function now(): number {
  // Quicker than the bare global, which is a getter.
  return globalThis.performance.now();
}

/** Resolves after `ms`, without keeping the process alive. */
export function pause(ms: number): Promise<void> {
  return new Promise((resolve) => setTimeout(resolve, ms).unref());
}

/** Waits `ms` and one more turn of the event loop: if this process stalled, an awaited reply is already in the socket. */
export function afterTimeout(ms: number, judge: (time: number) => void): NodeJS.Timeout {
  return setTimeout(() => setImmediate(judge, now()), Math.max(0, ms));
}

/** Calls `expire` after `ms`, unless the returned function is called first. */
export function startDeadline(ms: number, expire: () => void): () => void {
  let cancelled = false;
  const timer = afterTimeout(ms, () => cancelled || expire());
  return () => {
    cancelled = true;
    clearTimeout(timer);
  };
}

/** Resolves with the work's result, or with undefined once `ms` have passed. */
export function within<T>(ms: number, work: Promise<T>): Promise<T | undefined> {
  return new Promise((resolve, reject) => {
    const cancel = startDeadline(ms, () => resolve(undefined));
    work.then(resolve, reject).finally(cancel).catch(reject);
  });
}

/**
 * Narrows an estimate of a server's clock less the monotonic one, from a reading that the server took between `askedAt`
 * and now. An estimate that the reading rules out is replaced by the lowest possible, so it is never too high.
 */
export function refineClockOffset(estimate: number | undefined, serverTime: number, askedAt: number): number {
  const [lowest, highest] = [serverTime - now(), serverTime + 1 - askedAt];
  return estimate === undefined || estimate > highest ? lowest : Math.max(estimate, lowest);
}
