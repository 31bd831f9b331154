import { hash } from 'node:crypto';
import { types } from 'node:util';
import { quote } from '../common/errors.js';
import { BINARY_TYPES } from './binary.js';
import { hidesState, isNative, sourceOf } from './hidden-state.js';
import { LOCKED_DATE, LOCKED_MAP, LOCKED_SET } from './locked.js';
import { Refusal } from './refusal.js';

/** What the objects of one prototype are. */
export type Kind =
  | { is: 'Object' | 'bare' | 'Array' | 'Date' | 'RegExp' | 'Map' | 'Set' }
  | { is: 'binary' | 'error'; name: string }
  | ClassKind
  | { is: 'refused'; problem: string; fix: string };

export interface ClassKind {
  is: 'instance' | 'Decimal' | 'ObjectId';
  name: string;
  /** A digest of the source, which tells apart classes of one name in different processes. */
  fingerprint: string;
  extendsError: boolean;
}

export const ERROR_TYPES: ReadonlyMap<string, { prototype: object }> = new Map(
  [Error, TypeError, RangeError, SyntaxError, ReferenceError, EvalError, URIError, AggregateError].map((type) => [
    type.name,
    type,
  ]),
);

export const DECLARE_IT = 'Store plain data, or list the class in `classes` as { name, class, encode, decode }';

const PLAIN: Kind = { is: 'Object' };
const BARE: Kind = { is: 'bare' };

// The memo of a pure function: nothing that one wall does here can be seen by another.
const kinds = new WeakMap<object, Kind>([
  [Buffer.prototype as object, { is: 'binary', name: 'Buffer' }],
  [LOCKED_DATE, { is: 'Date' }],
  [LOCKED_MAP, { is: 'Map' }],
  [LOCKED_SET, { is: 'Set' }],
]);

export function prototypeOf(value: object): object | null {
  if (types.isProxy(value)) throw new Refusal('is a Proxy', 'Copy it into plain data (in Mongoose, use .lean())');
  return Object.getPrototypeOf(value) as object | null;
}

/** Built-in types are known by name and not by identity, since jest gives each test file a realm of its own. */
export function kindOf(prototype: object | null): Kind {
  if (prototype === Object.prototype) return PLAIN;
  if (prototype === null) return BARE;
  let kind = kinds.get(prototype);
  if (!kind) kinds.set(prototype, (kind = classify(prototype)));
  return kind;
}

function classify(prototype: object): Kind {
  if (Object.getOwnPropertyDescriptor(prototype, 'toStringTag')?.value === '[object Decimal]') {
    return { is: 'Decimal', name: 'Decimal', fingerprint: '', extendsError: false };
  }
  const members = prototype as Record<string, unknown>;
  const constructor = constructorOf(prototype);
  if (!constructor) {
    // Fastify's query and parameter objects inherit from an empty object in place of null.
    if (Object.getPrototypeOf(prototype) === null && Reflect.ownKeys(prototype).length === 0) return BARE;
    return refused('inherits from an object that is not a class');
  }
  const { name } = constructor;
  if (isNative(constructor)) return builtIn(name);
  if ('$isMongooseDocumentPrototype' in members) {
    return refused('is a live Mongoose document', 'Query with .lean(), or call .toObject()');
  }
  if ('then' in members) return refused(`is a pending ${quote(name)}`, 'Await it first');
  if (('on' in members && 'emit' in members) || ('pipe' in members && 'subscribe' in members)) {
    return refused(`is a live ${quote(name)} (a stream, request, connection or other source of events)`);
  }
  if ('toHexString' in members && '_bsontype' in members && /^ObjectId$/i.test(String(members._bsontype))) {
    return { is: 'ObjectId', name: 'ObjectId', fingerprint: '', extendsError: false };
  }
  return userClass(String(name), prototype);
}

function builtIn(name: string): Kind {
  if (name === 'Object' || name === 'Array' || name === 'Date' || name === 'RegExp') return { is: name };
  if (name === 'Map' || name === 'Set') return { is: name };
  if (ERROR_TYPES.has(name)) return { is: 'error', name };
  if (BINARY_TYPES.includes(name)) return { is: 'binary', name };
  return name === 'Promise' ? refused('is a Promise', 'Await it first') : refused(`is a built-in ${quote(name)}`);
}

function userClass(name: string, prototype: object): Kind {
  const sources: string[] = [];
  let extendsError = false;
  for (let link: object | null = prototype; link; link = Object.getPrototypeOf(link) as object | null) {
    const constructor = constructorOf(link);
    if (!constructor) continue;
    if (!isNative(constructor)) sources.push(sourceOf(constructor, link));
    else if (ERROR_TYPES.has(constructor.name)) extendsError = true;
    else if (constructor.name !== 'Object') {
      return refused(`is a ${quote(name)}, which extends the built-in ${constructor.name}`);
    }
  }
  if (sources.some(hidesState)) return refused(`is a ${quote(name)}, which has #private or other hidden state`);
  return { is: 'instance', name, extendsError, fingerprint: hash('sha256', sources.join(), 'base64url').slice(0, 8) };
}

function constructorOf(prototype: object): { name: string } | undefined {
  const constructor: unknown = Object.getOwnPropertyDescriptor(prototype, 'constructor')?.value;
  return typeof constructor === 'function' && constructor.prototype === prototype ? constructor : undefined;
}

function refused(problem: string, fix = DECLARE_IT): Kind {
  return { is: 'refused', problem, fix };
}
