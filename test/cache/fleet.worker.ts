import { Cachewall } from '../../src/index.js';
import { gate } from '../support/wait.js';
import { serve } from '../support/worker.js';

serve(async (options, emit) => {
  const wall = new Cachewall(options);
  const cache = wall.cache('fleet', { softTtl: '1m', ttl: '2m' });
  const results = new Map<string, ReturnType<typeof gate>>();
  const resultOf = (key) => results.get(key) ?? results.set(key, gate()).get(key)!;
  await wall.ready();

  const load = (key) => {
    emit('load', key);
    return resultOf(key).promise;
  };
  return {
    read: (key, callers) =>
      Promise.all(
        Array.from({ length: callers }, () => cache.getOrLoad(key, () => load(key)).catch(({ message }) => message)),
      ),
    finish: (key, value) => resultOf(key).open(value),
    fail: (key) => resultOf(key).fail(new Error(`failed in ${process.pid}`)),
    stats: () => cache.stats(),
  };
});
