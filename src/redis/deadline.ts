import { setImmediate } from 'node:timers';
import { now } from '../common/clock.js';

/** Waits `ms` and one more turn of the event loop: if this process stalled, an awaited reply is already in the socket. */
export function afterTimeout(ms: number, judge: (time: number) => void): NodeJS.Timeout {
  return setTimeout(() => setImmediate(judge, now()), ms);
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
