/** The command that starts a Redis server. */
export function findRedis(): string;
