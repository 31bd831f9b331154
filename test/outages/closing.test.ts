import { fork } from 'node:child_process';
import { once } from 'node:events';
import { text } from 'node:stream/consumers';
import { fileURLToPath } from 'node:url';
import { describe, expect, it } from '@jest/globals';
import { useFleet } from '../support/fleet.js';
import { startCluster, startSentinel } from '../support/topologies.js';

describe('closing during an outage', () => {
  const fleet = useFleet();

  async function expectCleanExit(config: object, outage: () => unknown) {
    const file = fileURLToPath(new URL('closing.child.ts', import.meta.url));
    const child = fork(file, [JSON.stringify(config)], {
      execArgv: ['--import', 'tsx'],
      silent: true,
      timeout: 30_000,
    });
    const ending = Promise.all([once(child, 'exit'), text(child.stdout!), text(child.stderr!)]);
    await Promise.race([once(child, 'message'), ending]);
    await outage();
    child.send('close');
    expect(await ending).toEqual([[0, null], 'closed\n', '']);
  }

  it.each(['freeze', 'kill'] as const)('lets the process exit after a %s of Redis', async (outage) => {
    const redis = await fleet.redis();
    await expectCleanExit({ redis: redis.url }, () => redis[outage]());
  });

  it('lets the process exit when Redis was never there', async () => {
    const redis = await fleet.redis();
    await redis.kill();
    await expectCleanExit({ redis: redis.url }, () => {});
  });

  it.each(['freeze', 'kill'] as const)(
    'lets the process exit after a %s of a primary and its Sentinel',
    async (outage) => {
      const { options, sentinel, primary } = fleet.own(await startSentinel());
      await expectCleanExit({ redis: options }, () => Promise.all([sentinel[outage](), primary()[outage]()]));
    },
  );

  it.each(['freeze', 'kill'] as const)('lets the process exit after a %s of a whole Cluster', async (outage) => {
    const { seeds, nodes } = fleet.own(await startCluster());
    await expectCleanExit({ seeds }, () => Promise.all(nodes.map((node) => node[outage]())));
  });
});
