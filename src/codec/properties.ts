import { isDeepStrictEqual, types } from 'node:util';
import { quote } from '../common/errors.js';
import { DECLARE_IT } from './kinds.js';
import { Refusal } from './refusal.js';

type Lookup = (this: object, key: string) => unknown;

// These tell an accessor from data without allocating a descriptor for each property.
const { __lookupGetter__: getterOf, __lookupSetter__: setterOf } = Object.prototype as Record<
  '__lookupGetter__' | '__lookupSetter__',
  Lookup
>;

/** The names of all own properties, enumerable or not. */
export function namesOf(object: object): string[] {
  refuseSymbolKeys(object);
  return Object.getOwnPropertyNames(object);
}

/** The value of an own property. A getter is refused without being run: it may start a query. */
export function dataAt(object: object, key: string): unknown {
  if (getterOf.call(object, key) === undefined) {
    const value = (object as Record<string, unknown>)[key];
    if (value !== undefined || setterOf.call(object, key) === undefined) return value;
  } else if (key === 'stack' && types.isNativeError(object)) {
    return object.stack;
  }
  throw new Refusal(
    'is a getter or setter, such as a lazy TypeORM relation',
    'Copy the values that you need into plain data, or make the relation eager',
  );
}

/** Whether an array has an element at every index, and nothing else. */
export function isDense(array: readonly unknown[]): boolean {
  refuseSymbolKeys(array);
  if (Object.values(array).length !== array.length) return false;
  for (let index = 0; index < array.length; index++) if (array[index] === undefined && !(index in array)) return false;
  return true;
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

function refuseSymbolKeys(object: object): void {
  const symbols = Object.getOwnPropertySymbols(object);
  if (symbols.length > 0) throw new Refusal(`has the symbol key ${quote(String(symbols[0]))}`, DECLARE_IT);
}
