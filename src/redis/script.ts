import { hash } from 'node:crypto';

export type RedisArgument = string | number | Buffer;

export interface Script {
  readonly name: string;
  readonly lua: string;
}

/** Declares a Lua script for `RedisLink.run`. Users' text reaches it only through KEYS and ARGV. */
export function script(lua: string): Script {
  return { name: `cachewall_${hash('sha1', lua)}`, lua };
}
