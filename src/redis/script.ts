import { hash } from 'node:crypto';
import type { Client } from './client.js';

export type RedisArgument = string | number | Buffer;

export interface Script {
  readonly name: string;
  readonly binaryName: string;
  readonly lua: string;
}

/** Declares a Lua script for `RedisLink.run`. Users' text reaches it only through KEYS and ARGV. */
export function script(lua: string): Script {
  const name = `cachewall_${hash('sha1', lua)}`;
  return { name, binaryName: `${name}Buffer`, lua };
}

type Command<T> = (keyCount: number, keys: readonly string[], args: readonly RedisArgument[]) => Promise<T>;

/** Sends a script with no deadline: call it inside `RedisLink.call`. `strings` is how those in its reply arrive. */
export function evaluate<T>(
  client: Client,
  { name, binaryName, lua }: Script,
  strings: 'text' | 'binary',
  keys: readonly string[],
  args: readonly RedisArgument[],
): Promise<T> {
  const commands = client as unknown as Record<string, Command<T>>;
  if (!commands[name]) client.defineCommand(name, { lua });
  return commands[strings === 'text' ? name : binaryName]!(keys.length, keys, args);
}
