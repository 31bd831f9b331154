/** A handler that fails the benchmark if a later request was not a hit. */
export function onlyOnce<T>(handler: () => T): () => T {
  let calls = 0;
  return () => {
    if (++calls > 1) throw new Error('The reply was not cached');
    return handler();
  };
}
