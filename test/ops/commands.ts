import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { fileURLToPath } from 'node:url';
import type { Redis } from 'ioredis';

const MAIN = fileURLToPath(new URL('../../src/cli/main.ts', import.meta.url));

/** Starts the real command. REDIS_URL is emptied, so that it can reach no server but the test's. */
export function startCli(args: string[], env: Record<string, string> = {}) {
  const child = spawn(process.execPath, ['--import', 'tsx', MAIN, ...args], {
    env: { ...process.env, REDIS_URL: '', ...env },
    stdio: ['ignore', 'pipe', 'pipe'],
  });
  let [stdout, stderr] = ['', ''];
  child.stdout.setEncoding('utf8').on('data', (text) => (stdout += text));
  child.stderr.setEncoding('utf8').on('data', (text) => (stderr += text));
  return { child, finished: once(child, 'close').then(([code]) => ({ code, stdout, stderr })) };
}

export function cli(args: string[], env?: Record<string, string>) {
  return startCli(args, env).finished;
}

/** How often the server ran each command since CONFIG RESETSTAT, with subcommands under their parent. */
export async function commandCounts(admin: Redis): Promise<Record<string, number>> {
  const counts: Record<string, number> = {};
  for (const [, name, calls] of (await admin.info('commandstats')).matchAll(/^cmdstat_(\w+)\S*?:calls=(\d+)/gm)) {
    if (calls !== '0') counts[name!] = (counts[name!] ?? 0) + Number(calls);
  }
  return counts;
}

export function writeStrings(admin: Redis, prefix: string, count: number, ttl = '0') {
  const lua = `for i = 1, ARGV[2] do
    redis.call('set', ARGV[1] .. i, 'x')
    local ttl = ${ttl}
    if ttl > 0 then redis.call('pexpire', ARGV[1] .. i, math.floor(ttl)) end
  end`;
  return admin.eval(lua, 0, prefix, count);
}
