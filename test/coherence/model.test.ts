import { describe, expect, it } from '@jest/globals';
import fc from 'fast-check';
import { INSTANCES, Model, type Step, steps } from './model.js';
import { useSimulation } from './simulation.js';

// For a longer search: MODEL_RUNS=20000 MODEL_SEED=7 npm test -- test/coherence/model
const numRuns = Number(process.env.MODEL_RUNS ?? 250);
const seed = Number(process.env.MODEL_SEED ?? 1);

describe('a fleet under loads, writes, lost messages, pauses and lost keys', () => {
  const start = useSimulation();

  async function faultsOf(schedule: Step[], version?: number) {
    const model = new Model(await start(INSTANCES), version);
    for (const step of schedule) await model.take(step);
    await model.finish();
    return model.faults;
  }

  it(
    'never reads a value older than a confirmed write, in any interleaving tried',
    async () => {
      const property = fc.asyncProperty(
        steps,
        fc.option(fc.constant(2), { nil: undefined }),
        async (schedule, version) => {
          expect(await faultsOf(schedule, version)).toEqual([]);
        },
      );
      await fc.assert(property, { seed, numRuns });
    },
    Math.max(120_000, numRuns * 400),
  );

  // Each is a list of actions, with the instance that takes it.
  it.each([
    [
      'a put that lands after a later eviction was confirmed',
      'put 0, evict 1, drainOthers 0, message 0, hop 0, hop 0, hop 0, drainOthers 0, read 2, drainOthers 0',
    ],
    [
      'a put that races an eviction by an instance that hears nothing',
      'deafen 1, slowPut 0, evict 1, hop 1, finishSlow 0, pause 1, waitLong 0, evict 2, heal 1',
    ],
    [
      'an instance that is cut off between taking a fence and loading',
      'deafen 0, wait 0, wait 0, wait 0, read 0, hop 0, pause 0, waitLong 0, readEverywhere 0, wait 0, read 0, drain 0, evict 1, waitLong 0, waitLong 0, read 0',
    ],
  ])('survives %s', async (_, script) => {
    const schedule = script.split(', ').map((step) => step.split(' '));
    expect(await faultsOf(schedule.map(([action, at]) => [action, Number(at), 0] as Step))).toEqual([]);
  });
});
