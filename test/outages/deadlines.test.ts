import { afterEach, beforeEach, describe, expect, it, jest } from '@jest/globals';
import { setImmediate as nextTurn } from 'node:timers/promises';
import { DeadlineQueue } from '../../src/redis/deadline-queue.js';

describe('the deadlines of Redis calls', () => {
  beforeEach(() => void jest.useFakeTimers());
  afterEach(() => void jest.useRealTimers());

  async function pass(ms: number) {
    for (let left = ms; left > 0; left -= 10) {
      jest.advanceTimersByTime(10);
      await nextTurn();
    }
  }

  it('expire a silent call on time, though other calls are answered quickly', async () => {
    const [deadlines, expire] = [new DeadlineQueue(100), jest.fn()];
    deadlines.start(expire);
    for (let call = 0; call < 9; call++) {
      const quick = deadlines.start(expire);
      await pass(10);
      deadlines.answered(quick);
    }
    expect(expire).not.toHaveBeenCalled();
    await pass(10);
    expect(expire).toHaveBeenCalledTimes(1);
  });

  it.each([
    ['one length after the backlog stops moving', 5, 490],
    ['after twenty lengths in any case', 24, 1990],
  ])('let a call wait behind a burst, and expire it %s', async (_, ahead, lastSafeMs) => {
    const [deadlines, expire] = [new DeadlineQueue(100), jest.fn()];
    const burst = Array.from({ length: ahead + 1 }, () => deadlines.start(expire));
    for (const deadline of burst.slice(0, ahead)) {
      await pass(80);
      deadlines.answered(deadline);
    }
    await pass(lastSafeMs - 80 * ahead);
    expect(expire).not.toHaveBeenCalled();
    await pass(10);
    expect(expire).toHaveBeenCalledTimes(1);
  });
});
