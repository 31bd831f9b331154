import { Inject } from '@nestjs/common';
import { CachewallError } from '../../common/errors.js';
import type { Binder, ClassBinding } from './binder.js';
import type { Site } from './site.js';

// eslint-disable-next-line @typescript-eslint/no-explicit-any -- the only bound that lets key functions be inferred
export type AsyncMethod = (...args: any[]) => PromiseLike<any>;
export type Method = (this: object, ...args: unknown[]) => unknown;
export type Handler = (self: object, args: unknown[]) => Promise<unknown>;

/** A decorator for a method `M` of a class `T`. Both are inferred from where it stands. */
export type Decorator<M, T = object> = (
  prototype: T,
  name: string | symbol,
  descriptor: TypedPropertyDescriptor<M>,
) => void;

export type Lifetime = 'singleton' | 'transient' | 'request-scoped';

/** What one decorator asks of each application that has its class. The steps come in this order. */
export interface Declaration {
  /** Set if it uses the name `Class.method`, which nothing else of that kind may then use. */
  readonly unnamed?: 'cache' | 'ledger';
  /** Declares caches and ledgers, before anything asks for them by name. */
  declare?(site: Site): void;
  /** Runs once all modules are initialised. */
  start?(site: Site): void;
  /** Runs for each provider of the class, once every cache exists. `instance` is a singleton's. */
  filter?(site: Site, lifetime: Lifetime, instance: object | undefined): void;
  /** Refuses what would go wrong later. */
  check?(site: Site, lifetime: Lifetime): void;
}

/** A declaration that takes over its method's calls. */
export interface Interception extends Declaration {
  /** Runs at the first call, so that each later one finds everything looked up. */
  bind(site: Site): Handler;
  /** For an instance that no application owns. */
  readonly unbound: Method;
  /** Whether `unbound` may also answer calls that come before the wall exists. Others wait for it. */
  readonly isOptional?: boolean;
}

export interface Declared {
  readonly declaration: Declaration;
  readonly decorator: string;
  readonly prototype: object;
  readonly name: string | symbol;
}

// Nest prints this token when it cannot inject it, so it names the fix.
export const BINDER = Symbol.for('Cachewall: import CachewallModule.forRoot() in the root or testing module');
export const BINDING = Symbol.for('cachewall.binding');
export const IS_BINDER = Symbol.for('cachewall.isBinder');
const DECLARATIONS = Symbol.for('cachewall.declarations');

/** `describe` gets the method, and the words that name it in errors. */
export function declaring<M, T>(
  decorator: string,
  describe: (method: Method, owner: string) => Declaration | Interception,
): Decorator<M, T> {
  return (target, name, descriptor) => {
    const prototype = target as object;
    const method = descriptor?.value as Method | undefined;
    if (typeof prototype === 'function' || typeof method !== 'function') {
      throw new CachewallError('INVALID_OPTION', `@${decorator} is for instance methods only`);
    }
    const declaration = describe(method, `@${decorator} on ${prototype.constructor.name}.${String(name)}`);
    const declared: Declared = { declaration, decorator, prototype, name };
    Reflect.defineMetadata(DECLARATIONS, [...ownDeclarations(prototype), declared], prototype);
    if (!(BINDER in prototype)) injectBinder(prototype);
    if ('bind' in declaration) descriptor.value = intercepted(method, declaration) as M;
  };
}

/** A class's own and inherited declarations. */
export function declarationsOf(prototype: object | null): Declared[] {
  if (prototype === null) return [];
  return [...ownDeclarations(prototype), ...declarationsOf(Object.getPrototypeOf(prototype) as object | null)];
}

function ownDeclarations(prototype: object): Declared[] {
  return (Reflect.getOwnMetadata(DECLARATIONS, prototype) as Declared[] | undefined) ?? [];
}

// Property injection reaches every instance that Nest constructs, in any scope, and tells it which application it is in.
function injectBinder(prototype: object): void {
  Object.defineProperty(prototype, BINDER, {
    set(this: object, binder: Binder | undefined) {
      // A testing module's `useMocker` hands in a mock.
      if (binder?.[IS_BINDER] === true) binder.adopt(this);
    },
  });
  Inject(BINDER)(prototype, BINDER);
}

function intercepted(method: Method, interception: Interception): Method {
  function wrapper(this: { [BINDING]?: ClassBinding }, ...args: unknown[]): unknown {
    const binding = this?.[BINDING];
    return binding === undefined ? interception.unbound.apply(this, args) : binding.handlerOf(interception)(this, args);
  }
  // Decorators that ran earlier left their metadata on the function itself.
  for (const key of Reflect.getOwnMetadataKeys(method)) {
    Reflect.defineMetadata(key, Reflect.getOwnMetadata(key, method), wrapper);
  }
  return Object.defineProperties(wrapper, { name: { value: method.name }, length: { value: method.length } });
}
