import { setImmediate as nextTurn } from 'node:timers/promises';
import { serve } from '../../test/support/worker.js';
import { scenarios } from '../scenarios/index.js';
import type { Loop, Place } from './scenario.js';

const CALLS_PER_TURN_IN_MEMORY = 2000;

// One process per contender, so that none pays for another's garbage, promise hooks or deoptimisations.
serve<{ scenario: string; contender: string; place: Place }>(async ({ scenario: name, contender, place }) => {
  const {
    contenders,
    callers = 1,
    inMemory,
  } = Object.values(scenarios)
    .flat()
    .find((each) => each.name === name)!;
  const job = await contenders[contender]!(place);
  let turns = 0;

  async function callUntil({ call, isRight }: Loop, deadline: number): Promise<void> {
    const stride = inMemory ? CALLS_PER_TURN_IN_MEMORY : 1;
    do {
      for (let left = stride; left > 0; left--) {
        const turn = turns++;
        if (!isRight((await call(turn)) as never, turn))
          throw new Error(`${contender} gave a wrong value in "${name}"`);
      }
      if (inMemory) await nextTurn();
    } while (performance.now() < deadline);
  }

  return {
    server: () => ('port' in job ? job : undefined),
    cpuMs: () => (process.cpuUsage().user + process.cpuUsage().system) / 1000,
    finish: () => ('finish' in job ? job.finish?.() : undefined),
    async round(ms: number): Promise<number> {
      const [before, startedAt] = [turns, performance.now()];
      await Promise.all(Array.from({ length: callers }, () => callUntil(job as Loop, startedAt + ms)));
      return turns - before;
    },
  };
});
