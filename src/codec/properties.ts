import { inspect, isDeepStrictEqual, types } from 'node:util';
import { quote } from '../common/errors.js';
import { DECLARE_IT } from './kinds.js';
import { Refusal } from './refusal.js';

const { __lookupGetter__: getterOf } = Object.prototype as {
  __lookupGetter__: (this: object, index: number) => unknown;
};

// Listing an array's keys makes a string of each index. Only `inspect` can list the other keys alone.
const LONGEST_LISTED = 64;
const ONLY_EXTRAS = { showHidden: true, maxArrayLength: 0, depth: 0, customInspect: false, colors: false };

/** The names of all own properties, enumerable or not. */
export function namesOf(object: object): string[] {
  const symbols = Object.getOwnPropertySymbols(object);
  if (symbols.length > 0) throw new Refusal(`has the symbol key ${quote(String(symbols[0]))}`, DECLARE_IT);
  return Object.getOwnPropertyNames(object);
}

/** The value of an own property. A getter is refused without being run: it may start a query. */
export function dataAt(object: object, key: string | number): unknown {
  // V8 describes a named property quickly, but not an element.
  const element = typeof key === 'number' && !getterOf.call(object, key) ? (object as unknown[])[key] : undefined;
  if (element !== undefined) return element;
  const property = Object.getOwnPropertyDescriptor(object, key);
  if (property === undefined || property.writable !== undefined) return property?.value;
  if (key === 'stack' && types.isNativeError(object)) return object.stack;
  throw new Refusal(
    'is a getter or setter, such as a lazy TypeORM relation',
    'Copy the values that you need into plain data, or make the relation eager',
  );
}

/** Whether an array has an element at every index, and nothing else. */
export function isDense(array: readonly unknown[]): boolean {
  if (!Array.isArray(array)) throw new Refusal('inherits from Array but is not one');
  const { length } = array;
  if (length > LONGEST_LISTED && inspect(array, ONLY_EXTRAS) === `[ ... ${length} more items, [length]: ${length} ]`) {
    for (let index = 0; index < length; index++) if (!(index in array)) return false;
    return true;
  }
  // Indexes are listed first, then `length`, then the rest, then symbols.
  const names = Reflect.ownKeys(array);
  return names.length === length + 1 && names[length] === 'length';
}

export function hiddenAmong(object: object, names: readonly string[]): string[] {
  return names.filter((name) => !Object.prototype.propertyIsEnumerable.call(object, name));
}

/** Refuses a Date, Map, Set, RegExp or binary value that was given properties of its own. */
export function refuseExtras(object: object, expected = 0): void {
  // Listing the keys of a typed array would make a string of each index.
  const plain = types.isTypedArray(object)
    ? isDeepStrictEqual(object, object.subarray())
    : Reflect.ownKeys(object).length === expected;
  if (!plain) throw new Refusal('is a built-in object with added properties', 'Keep them beside it, in a plain object');
}

export function notData(value: unknown): Refusal {
  return new Refusal(`is a ${typeof value}`);
}
