// No reflection reaches #private fields or WeakMap entries, so the source of a class is the only witness.
const PRIVATE_USE = /\.(#[\p{ID_Start}$_][\p{ID_Continue}$]*)/gu;
const PRIVATE_STATIC = /\bstatic\s*(?:(?:async|get|set)\s*)?\*?\s*(#[\p{ID_Continue}$]+)/gu;
// What TypeScript, Babel, SWC and esbuild make of #private for old targets, and the same idiom written by hand.
const KEYED_BY_THIS =
  /(?:(?:classPrivate|class_private_|__private)\w*\)?\(this\b|\.set\(\s*this\s*,|\.get\(\s*this\s*\))/;

/** The source of a constructor, and of its methods where they stand outside it. */
export function sourceOf(constructor: object, prototype: object): string {
  const own = textOf(constructor);
  if (/^class\b/.test(own)) return own;
  const members = Object.values(Object.getOwnPropertyDescriptors(prototype)) as Record<string, unknown>[];
  const methods = members.flatMap(({ value, get, set }) => [value, get, set]);
  const written = methods.filter((method) => typeof method === 'function').filter((method) => method !== constructor);
  return [own, ...written.map(textOf)].join('\n');
}

export function isNative(constructor: object): boolean {
  return /^function [\w$]*\(\) \{\s*\[native code\]\s*\}$/.test(textOf(constructor));
}

/** Whether instances made by this source keep state outside their properties. */
export function hidesState(source: string): boolean {
  const statics = new Set(Array.from(source.matchAll(PRIVATE_STATIC), (match) => match[1]));
  return KEYED_BY_THIS.test(source) || Array.from(source.matchAll(PRIVATE_USE)).some(([, name]) => !statics.has(name));
}

function textOf(code: object): string {
  return Function.prototype.toString.call(code);
}
