import { jest } from '@jest/globals';

/** Stops the monotonic clock and leaves timers alone, so that real servers and connections go on working. */
export function stoppedClock() {
  const [seconds, nanoseconds] = process.hrtime();
  let ms = 0;
  const clock = jest.spyOn(process, 'hrtime').mockImplementation(() => [seconds, nanoseconds + ms * 1e6]);
  return { advance: (by: number) => void (ms += by), restore: () => clock.mockRestore() };
}
