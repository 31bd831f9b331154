import { define } from './built-ins.js';
import type { RecordType } from './object-types.js';
import type { Player } from './player.js';

export interface Compiled {
  build(player: Player): object;
  fill(target: object, player: Player): void;
}

/** Assigning such a key could run a setter, `__proto__` above all. */
export function inherits(type: RecordType, key: string): boolean {
  return type.prototype !== null && key in type.prototype;
}

/**
 * Code that names its keys builds an object many times as fast as a loop. Keys enter it only as JSON strings.
 * Plain objects come from a constructor too. Once those of a literal had outlived a collection, as a batch does, V8
 * would make all later ones in the old generation, where they cost far more to free.
 */
export function compile(type: RecordType, keys: readonly string[]): Compiled | undefined {
  const statementsOn = (target: string): string =>
    keys
      .map((key) => [inherits(type, key), JSON.stringify(key)] as const)
      .map(([isInherited, name]) =>
        isInherited ? `define(${target}, ${name}, player.next());` : `${target}[${name}] = player.next();`,
      )
      .join('');
  const source = `'use strict';
    function Instance(player) { ${statementsOn('this')} }
    Instance.prototype = prototype;
    function fill(target, player) { ${statementsOn('target')} return target; }
    function build(player) { return ${type.prototype ? 'new Instance(player)' : 'fill(Object.create(null), player)'}; }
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
