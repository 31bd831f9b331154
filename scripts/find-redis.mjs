// Finds a Redis server for tests and benchmarks. Run by itself, it prints the command.
import { spawnSync } from 'node:child_process';
import { join, resolve } from 'node:path';
import { fileURLToPath } from 'node:url';
import { installHint, installPrivateCopy } from './install-redis.mjs';

const CACHE = fileURLToPath(new URL('../node_modules/.cache/redis', import.meta.url));
const PRIVATE_COPY = join(CACHE, 'redis-server');

/** The command that starts a Redis server: `REDIS_SERVER`, one on PATH, or a private copy, fetched if need be. */
export function findRedis() {
  const chosen = process.env.REDIS_SERVER;
  if (chosen) {
    // Servers start in directories of their own, where a relative path would be wrong.
    const command = chosen.includes('/') ? resolve(chosen) : chosen;
    if (isUsable(command)) return command;
    throw new Error(`REDIS_SERVER is ${JSON.stringify(chosen)}, which does not run as Redis 6.2 or later, or Valkey.`);
  }
  const found = ['redis-server', 'valkey-server', PRIVATE_COPY].find(isUsable);
  if (found) return found;

  const failures = installPrivateCopy(PRIVATE_COPY, isUsable);
  if (isUsable(PRIVATE_COPY)) return PRIVATE_COPY;
  const advice = `Install it, or set REDIS_SERVER to its path:\n\n  ${installHint()}\n`;
  throw new Error(['Redis 6.2 or later was not found and could not be fetched.', ...failures, advice].join('\n'));
}

function isUsable(command) {
  const { stdout } = spawnSync(command, ['--version'], { encoding: 'utf8' });
  const [, major, minor] = /\bv=(\d+)\.(\d+)/.exec(stdout ?? '') ?? [];
  return major > 6 || (major === '6' && minor >= 2);
}

if (process.argv[1] === fileURLToPath(import.meta.url)) console.log(findRedis());
