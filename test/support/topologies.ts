export { startCluster, type RedisCluster } from './topologies-cluster.js';
export { startSentinel, type RedisSentinel } from './topologies-sentinel.js';
