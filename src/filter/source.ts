import { setImmediate as nextTurn } from 'node:timers/promises';
import { CachewallError } from '../common/errors.js';
import { isStream, stepThrough } from '../common/iteration.js';
import { type Key, keyId } from '../common/keys.js';
import type { Tasks } from '../common/tasks.js';
import type { Bits } from './bits.js';
import { hashId } from './geometry.js';
import type { FilterSettings } from './options.js';

const IDS_PER_TURN = 8192;
const CHECKS_PER_TIMEOUT = 4;

/** Adds the source's ids to the bits, and gives their number. A source that stalls must not hold the fleet's lock. */
export function readSource({ source, timeout }: FilterSettings, bits: Bits, tasks: Tasks): Promise<number> {
  let count = 0;
  let countAtLastCheck = 0;
  let idleChecks = 0;
  const assertWanted = (): void => {
    tasks.assertOpen();
    if (idleChecks >= CHECKS_PER_TIMEOUT) throw stalled(timeout);
  };
  const addAndIsTurnOver = (key: Key): boolean => {
    assertWanted();
    bits.add(hashId(keyId(key)));
    return ++count % IDS_PER_TURN === 0;
  };

  async function readAll(): Promise<number> {
    const ids = await source();
    if (!isStream(ids)) {
      throw new CachewallError('INVALID_ARGUMENT', 'its source must give an iterable or async iterable of ids');
    }
    await stepThrough(ids, addAndIsTurnOver, nextTurn);
    assertWanted();
    return count;
  }

  let watchdog: NodeJS.Timeout;
  return new Promise<number>((resolve, reject) => {
    watchdog = setInterval(() => {
      idleChecks = count === countAtLastCheck ? idleChecks + 1 : 0;
      countAtLastCheck = count;
      if (idleChecks >= CHECKS_PER_TIMEOUT) reject(stalled(timeout));
    }, timeout / CHECKS_PER_TIMEOUT).unref();
    readAll().then(resolve, reject);
  }).finally(() => clearInterval(watchdog));
}

function stalled(timeout: number): CachewallError {
  return new CachewallError('TIMEOUT', `its source gave no id for ${timeout} ms (the filter's timeout)`);
}
