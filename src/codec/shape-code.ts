import { define } from './built-ins.js';
import { PLAIN, type RecordType } from './object-types.js';
import type { Player } from './player.js';

export interface Compiled {
  build(player: Player): object;
  fill(target: object, player: Player): void;
}

/** Assigning such a key could run a setter, `__proto__` above all. */
export function inherits(type: RecordType, key: string): boolean {
  return type.prototype !== null && key in type.prototype;
}

/** Code that names its keys builds an object many times as fast as a loop. Keys enter it only as JSON strings. */
export function compile(type: RecordType, keys: readonly string[]): Compiled | undefined {
  const members = keys.map((key) => {
    const name = JSON.stringify(key);
    return inherits(type, key)
      ? { entry: `[${name}]: player.next()`, statement: `define(target, ${name}, player.next());` }
      : { entry: `${name}: player.next()`, statement: `target[${name}] = player.next();` };
  });
  const statements = members.map(({ statement }) => statement).join('');
  const instance = type.prototype ? 'new Instance(player)' : 'fill(Object.create(null), player)';
  const source = `'use strict';
    function Instance(player) { const target = this; ${statements} }
    Instance.prototype = prototype;
    function fill(target, player) { ${statements} return target; }
    function build(player) { return ${type === PLAIN ? `{ ${members.map(({ entry }) => entry).join()} }` : instance}; }
    return { build, fill };`;
  try {
    // eslint-disable-next-line @typescript-eslint/no-implied-eval
    const factory = new Function('prototype', 'define', source) as (...parts: unknown[]) => Compiled;
    return factory(type.prototype, define);
  } catch {
    // Node runs with --disallow-code-generation-from-strings.
    return undefined;
  }
}
