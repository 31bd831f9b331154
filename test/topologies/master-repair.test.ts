import { EventEmitter } from 'node:events';
import { expect, it } from '@jest/globals';
import { Notifier } from '../../src/common/waiting.js';
import { EvictionHistory } from '../../src/invalidation/history.js';
import { MasterRepair } from '../../src/redis/master-repair.js';
import { eventually, gate } from '../support/wait.js';

it('drops what a new master answered, though its repair ends before the rest of the batch is answered', async () => {
  const [home, former, promoted] = ['home', 'former', 'promoted'].map((nodeId) => ({ nodeId, runId: nodeId }));
  let other = former;
  const client = { hmget: async () => [null, '0', '0'], lrange: async () => [] };
  const connection = Object.assign(new EventEmitter(), {
    prefix: 'app:',
    timeout: 10_000,
    hasSlots: true,
    serverOf: (key: string) => (key === 'moved' ? other : home),
    servers: () => [home, other],
    masters: () => [home, other].map((identity) => ({ state: 'up', facts: { identity } })),
    isDownFor: () => false,
    call: (send) => send(client),
    run: async () => {},
  });
  const lease = { trustsCoordinator: true, changes: new Notifier() };
  const invalidator = { history: new EvictionHistory(), lease, isSynced: true, position: { seq: 0 }, clockOffset: 0 };
  const masters = new MasterRepair(connection as any, undefined!, invalidator as any, undefined!);
  const keys = ['moved', 'slow'];
  expect(await masters.read(keys, async () => ['a', 'b'])).toEqual(['a', 'b']);

  const answers = gate<string[]>();
  const reading = masters.read(keys, () => answers.promise);
  other = promoted;
  connection.emit('serverUp');
  await eventually(() => expect(masters.isPending).toBe(false));
  answers.open(['stale', 'b']);
  expect(await reading).toEqual([undefined, 'b']);
});
