import { once } from 'node:events';
import { Cluster } from 'ioredis';
import { Cachewall } from '../../src/index.js';

// Closes a wall when told to, and then must exit for lack of anything to wait for.
const { redis, seeds } = JSON.parse(process.argv[2]!);
const target = seeds ? new Cluster(seeds, { lazyConnect: true }) : redis;
const wall = new Cachewall({ redis: target, prefix: 'app' }).on('error', () => {});
const rows = wall.cache('rows', { filter: { source: () => [1, 2], capacity: 10 } });
await wall.ready();
process.send!('ready');
await once(process, 'message');
process.disconnect();
await Promise.all([rows.getOrLoad(1, () => 'loaded'), rows.set(2, 'value')]);
await wall.close();
console.log('closed');
