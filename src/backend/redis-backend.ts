import { Inspector } from '../cache/inspection.js';
import { RedisEntries } from '../cache/redis-entries.js';
import { RedisStore } from '../cache/redis-store.js';
import { Wakeups } from '../cache/wakeups.js';
import { Fleet } from '../coherence/fleet.js';
import { hubKey } from '../coherence/hub-keys.js';
import { Markers } from '../coherence/markers.js';
import { RedisHub } from '../coherence/redis-hub.js';
import { CachewallError } from '../common/errors.js';
import type { WallServices } from '../common/wall-services.js';
import { Channel } from '../redis/channel.js';
import type { RedisTarget } from '../redis/client.js';
import { RedisLink } from '../redis/link.js';
import { FleetLock } from '../redis/lock.js';
import type { Backend } from './backend.js';
import { Eraser } from './eraser.js';
import { Heartbeat } from './heartbeat.js';

const LOCAL_BYTES_PER_MARKER = 1024;

export interface RedisSettings {
  readonly redis: RedisTarget;
  readonly prefix: string;
  readonly lockNodes?: readonly RedisTarget[];
  readonly dedupRedis?: RedisTarget;
  readonly redisTimeout: number;
  readonly localBytes: number;
}

/** A fleet of instances around one Redis. */
export function redisBackend(services: WallServices, settings: RedisSettings): Backend {
  const { events, tasks } = services;
  const links: RedisLink[] = [];
  const connect = (target: RedisTarget): RedisLink => {
    const opened = new RedisLink(target, { prefix: settings.prefix, timeout: settings.redisTimeout });
    links.push(opened.on('down', (error) => events.report(error)));
    return opened;
  };

  const link = connect(settings.redis);
  link.on('down', () => events.emit('breaker', { state: 'open' }));
  link.on('recovered', () => events.emit('breaker', { state: 'closed' }));
  const locks = new FleetLock(link, settings.lockNodes?.map(connect));
  const channel = new Channel(link, hubKey(link.prefix), events);
  const entries = new RedisEntries(link);
  const eraser = new Eraser(link, entries);
  const coherence = new Fleet({
    hub: new RedisHub(link, channel, events),
    events,
    erase: (evictions) => eraser.erase(evictions),
    patience: () => (link.isDown ? 0 : link.timeout),
  });
  const heartbeat = new Heartbeat(link, channel, coherence);
  const markers = new Markers(
    link,
    coherence.history,
    Math.max(1024, Math.ceil(settings.localBytes / LOCAL_BYTES_PER_MARKER)),
  );
  const storeParts = { link, coherence, markers, entries, locks, tasks, wakeups: new Wakeups(channel) };

  return {
    ...services,
    coherence,
    isEmbedded: false,
    link,
    inspector: new Inspector(storeParts),
    dedupStorage: { link: settings.dedupRedis ? connect(settings.dedupRedis) : link },
    mirrorBudget: { bytesLeft: settings.localBytes / 2 },
    storeFor: (space) => new RedisStore(space, storeParts),
    filterStoreFor: (cache) => eraser.filterOf(cache),
    tryBuildLock: async (cache) => {
      const [lock] = await locks.tryLock([`${link.prefix}filter:{${cache}}:lock`]);
      if (lock === 'unavailable') throw new CachewallError('UNAVAILABLE', 'its lock is out of reach');
      return lock === 'taken' ? undefined : lock;
    },
    connected: async () => void (await Promise.all([heartbeat.joined(), ...links.map((each) => each.ready())])),
    state: () => ({
      redis: tasks.closed
        ? 'closed'
        : link.isUp && coherence.inTouch && coherence.member.isLeased
          ? 'connected'
          : 'degraded',
      breaker: link.isDown ? 'open' : 'closed',
      deferredEvictions: coherence.deferredEvictions,
    }),
    close: async () => {
      heartbeat.stop();
      await coherence.close();
      locks.close();
      channel.close();
      for (const each of links) each.removeAllListeners().close();
    },
  };
}
