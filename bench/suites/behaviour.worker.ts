import { setTimeout as sleep } from 'node:timers/promises';
import { gate } from '../../test/support/wait.js';
import { serve } from '../../test/support/worker.js';
import type { Place } from '../harness/scenario.js';
import { HOUR, keysUpTo, openSubject, type SubjectName } from '../subjects/index.js';
import type { Setting, Subject } from '../subjects/subject.js';

const SLOW_LOAD_MS = 200;
/** Time for a peer's bus to deliver, so that only lasting staleness counts. */
const SETTLE_MS = 300;
const GIVE_UP_MS = 10_000;

serve<{ name: SubjectName; place: Place }>(async ({ name, place }) => {
  let load: Setting['load'];
  const open = (): Promise<Subject> =>
    openSubject(name, {
      ...place,
      tier: 'both',
      ttl: HOUR,
      callers: 64,
      knownIds: keysUpTo(100),
      load: (key) => load(key),
      redisTimeout: 250,
    });
  const fleet = [await open(), await open(), await open(), await open()];
  const [a, b] = fleet as [Subject, Subject];
  const versionOn = async (instance: Subject, key: string): Promise<string> =>
    (await instance.read(key))!.id === 0 ? 'old value' : 'new value';

  return {
    async coldKeyLoads() {
      let loads = 0;
      load = () => (loads++, sleep(SLOW_LOAD_MS, { id: 1 }));
      await Promise.all(fleet.flatMap((instance) => Array.from({ length: 250 }, () => instance.read('1'))));
      return loads;
    },
    async unknownIdLoads() {
      let loads = 0;
      load = () => (loads++, null);
      for (const key of keysUpTo(2000)) await a.read(`9000${key}`);
      return loads;
    },
    async afterEvictionDuringLoad() {
      const [started, finish] = [gate(), gate()];
      load = () => (started.open(), finish.promise);
      const slow = a.read('2');
      await started.promise;
      await b.evict!('2');
      await sleep(SETTLE_MS);
      finish.open({ id: 0 });
      await slow;
      await sleep(SETTLE_MS);
      load = () => ({ id: 2 });
      return versionOn(b, '2');
    },
    async afterEvictionElsewhere() {
      load = () => ({ id: 0 });
      await b.read('3');
      await a.evict!('3');
      await sleep(SETTLE_MS);
      load = () => ({ id: 3 });
      return versionOn(b, '3');
    },
    async dateOnAnotherInstance() {
      load = () => ({ id: 4, at: new Date() });
      await a.read('4');
      await sleep(SETTLE_MS);
      const { at } = (await b.read('4')) as unknown as { at: unknown };
      return at instanceof Date ? 'Date' : typeof at;
    },
    async timedRead() {
      load = () => ({ id: 5 });
      const startedAt = performance.now();
      const answered = a.read('5').then(
        () => `answered in ${Math.round(performance.now() - startedAt)} ms`,
        () => 'failed',
      );
      return Promise.race([answered, sleep(GIVE_UP_MS, `no answer in ${GIVE_UP_MS / 1000} s`)]);
    },
  };
});
