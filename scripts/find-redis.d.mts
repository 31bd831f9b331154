/** The command that starts a Redis server: `REDIS_SERVER`, one on PATH, or a private copy, fetched if need be. */
export function findRedis(): string;
