export function findRedis() {
  return process.env.REDIS_SERVER || 'redis-server';
}
