import { describe, expect, it } from '@jest/globals';
import { examine } from '../../src/redis/probe.js';
import { connected, entryKey, HUB, PREFIX, useFleet } from '../support/fleet.js';
import { eventually } from '../support/wait.js';
import { cutReplication } from '../topologies/replication.js';

describe('the first instance to reach a promoted replica', () => {
  const fleet = useFleet();
  const replicaOf = ({ port }: { port: number }) => fleet.redis({ args: ['--replicaof', '127.0.0.1', `${port}`] });

  /** The writer stays on the old primary, so it can never tell the new one what was lost. */
  async function start() {
    const primary = await fleet.redis();
    const replica = await replicaOf(primary);
    const proxy = await fleet.proxy(primary);
    const [writer, reader] = await Promise.all([fleet.join(primary.url), fleet.join(proxy.url)]);
    await writer.rows.getOrLoad(1, () => 'old');
    const promote = async (lostWrite?: () => Promise<boolean>) => {
      await cutReplication(primary, replica);
      if (lostWrite) expect(await lostWrite()).toBe(true);
      await replica.admin.replicaof('NO', 'ONE');
      expect(await replica.admin.exists(entryKey(1))).toBe(1);
    };
    const follow = async () => {
      proxy.retarget(replica.port);
      proxy.restore();
      await eventually(async () => expect(await replica.admin.pubsub('CHANNELS', `${PREFIX}:*`)).not.toEqual([]));
      await connected(reader.wall);
    };
    return { replica, proxy, writer, reader, promote, follow };
  }

  it('reads nothing that was evicted, if it is new', async () => {
    const { replica, writer, promote } = await start();
    await promote(() => writer.rows.evict(1));
    const { rows } = await fleet.join(replica.url);
    expect(await rows.get(1)).toBeUndefined();
  });

  it('reads nothing that was evicted, after two promotions with no call between them', async () => {
    const { replica, writer, promote } = await start();
    const next = await replicaOf(replica);
    await promote(() => writer.rows.evict(1));
    await cutReplication(replica, next);
    await next.admin.replicaof('NO', 'ONE');
    expect(await next.admin.exists(entryKey(1))).toBe(1);
    expect(await (await fleet.join(next.url)).rows.get(1)).toBeUndefined();
  });

  it('reads nothing that was evicted, if it had been cut off', async () => {
    const { proxy, writer, reader, promote, follow } = await start();
    proxy.blackhole();
    await writer.rows.evict('replicated, but not heard');
    await promote(() => writer.rows.evict(1));
    await follow();
    expect(await reader.rows.get(1)).toBeUndefined();
  });

  it('keeps the entries if it had heard all that the replica has, for later instances too', async () => {
    const { replica, reader, promote, follow } = await start();
    await reader.rows.evict('recent');
    await promote();
    await follow();
    const later = await fleet.join(replica.url);
    expect([await reader.rows.get(1), await later.rows.get(1)]).toEqual(['old', 'old']);
  });

  it('reads nothing that was evicted, if the hub names no server, as 0.3.0 left it after a flush', async () => {
    const { replica, writer, promote } = await start();
    await promote(() => writer.rows.evict(1));
    await replica.admin.hdel(HUB, 'server');
    expect(await (await fleet.join(replica.url)).rows.get(1)).toBeUndefined();
  });

  it('is not one that finds a hub which was made again after a flush', async () => {
    const redis = await fleet.redis();
    const { wall, rows } = await fleet.join(redis.url);
    await redis.admin.flushall();
    await rows.evict(2);
    await rows.set(1, 'kept');
    await wall.close();
    expect(await (await fleet.join(redis.url)).rows.get(1)).toBe('kept');
  });

  it('tells it from a server that restarted from its own append-only file', async () => {
    const args = ['--appendonly', 'yes'];
    const primary = await fleet.redis({ args });
    const replica = await fleet.redis({ args: [...args, '--replicaof', '127.0.0.1', `${primary.port}`] });
    await cutReplication(primary, replica);
    await replica.admin.replicaof('NO', 'ONE');
    await primary.shutDown();
    await primary.restart();
    const hasOwnAof = async ({ admin }) => (await examine(admin, PREFIX)).identity.hasOwnAof;
    await eventually(async () => expect([await hasOwnAof(primary), await hasOwnAof(replica)]).toEqual([true, false]));
  });
});
