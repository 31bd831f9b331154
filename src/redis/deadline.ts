import { setImmediate } from 'node:timers';

/**
 * Calls `expire` after `ms`, unless the returned function is called first.
 * The verdict waits one more turn of the event loop: if this process stalled, the reply is already in the socket.
 */
export function startDeadline(ms: number, expire: () => void): () => void {
  let cancelled = false;
  const timer = setTimeout(() => setImmediate(() => cancelled || expire()), ms);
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
