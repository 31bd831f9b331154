import * as v from 'valibot';
import { CachewallError } from '../../common/errors.js';
import type { Key } from '../../common/keys.js';
import { callback, nameSchema, parseOptions } from '../../common/options.js';
import { dedupSchema, onceSchema } from '../../dedup/options.js';
import type { Dedup, DedupOptions, Once, OnceOptions } from '../../dedup/types.js';
import {
  type AsyncMethod,
  declaring,
  type Decorator,
  type Handler,
  type Interception,
  type Method,
} from '../binding/declaration.js';
import type { Site } from '../binding/site.js';
import { idempotentRoute, type IdempotentRouteOptions } from '../http/index.js';
import { complete } from '../results.js';
import type { ResultOf } from './cacheable.js';

interface MethodOptions<M extends AsyncMethod, T> {
  /** The ledger's name. Default: `Class.method`, so renaming either forgets what has run. */
  name?: string;
  key: (this: T, ...args: Parameters<M>) => Key;
}

export interface ReplayOptions<M extends AsyncMethod = AsyncMethod, T = object>
  extends MethodOptions<M, T>, OnceOptions {
  mode?: 'replay';
  slot?: never;
  /** Data that a repeat must match, or else it rejects with `FINGERPRINT_MISMATCH`. */
  fingerprint?: (this: T, ...args: Parameters<M>) => unknown;
}

export interface DropOptions<M extends AsyncMethod = AsyncMethod, T = object>
  extends MethodOptions<M, T>, Partial<DedupOptions> {
  /** A repeat gives undefined, so the method's type must allow that. */
  mode: undefined extends ResultOf<M> ? 'drop' : never;
  /** Which of the key's events this is: 0 (default) to 1023. */
  slot?: (this: T, ...args: Parameters<M>) => number;
}

type OfCall<R> = (this: object, ...args: unknown[]) => R;

const modeSchema = v.looseObject({ mode: v.optional(v.picklist(['replay', 'drop'])) });
const shared = { name: v.optional(nameSchema), key: callback<OfCall<Key>>() };
const replaySchema = v.looseObject({
  ...shared,
  fingerprint: v.optional(callback<OfCall<unknown>>()),
});
const dropSchema = v.looseObject({ ...shared, slot: v.optional(callback<OfCall<number>>()) });

/** Runs a method once per key in the fleet. Repeats get the first result, or with `mode: 'drop'`, undefined. */
export function DedupOnce<M extends AsyncMethod, T = object>(
  options: NoInfer<ReplayOptions<M, T> | DropOptions<M, T>>,
): Decorator<M, T>;
/** Runs a route once per `Idempotency-Key` header and `scope`. Repeats get the first reply. */
export function DedupOnce(options: IdempotentRouteOptions): MethodDecorator;
export function DedupOnce(options: object): unknown {
  const isForMethod = v.is(v.looseObject({}), options) && ('key' in options || 'mode' in options);
  if (!isForMethod) return idempotentRoute(options as IdempotentRouteOptions);
  return declaring('DedupOnce', (method, owner) => {
    const { mode, ...rest } = parseOptions(modeSchema, options, owner);
    return (mode === 'drop' ? dropping : replaying)(rest, method, owner);
  });
}

function replaying(options: unknown, method: Method, owner: string): Interception {
  const { name, key, fingerprint, ...rest } = parseOptions(replaySchema, options, owner);
  parseOptions(onceSchema, rest, owner);
  const ledgerAt = (site: Site): Once => site.wall.once(name ?? site.defaultName, rest);
  return guarding(name, owner, ledgerAt, (site, ledger) => async (self, args) => {
    const run = fingerprint && { fingerprint: fingerprint.apply(self, args) };
    return ledger.run(key.apply(self, args), () => complete(site, method, self, args), run);
  });
}

function dropping(options: unknown, method: Method, owner: string): Interception {
  const { name, key, slot, window = '24h', ...rest } = parseOptions(dropSchema, options, owner);
  const policy = { window, ...rest } as DedupOptions;
  parseOptions(dedupSchema, policy, owner);
  const ledgerAt = (site: Site): Dedup => site.wall.dedup(name ?? site.defaultName, policy);
  return guarding(name, owner, ledgerAt, (site, ledger) => async (self, args) => {
    // A missing slot must be refused, not taken for slot 0.
    const event = [key.apply(self, args), slot ? (slot.apply(self, args) ?? NaN) : 0] as const;
    if (!(await ledger.claim(...event))) return undefined;
    try {
      return await complete(site, method, self, args);
    } catch (error) {
      await ledger.release(...event).catch((fault: unknown) => site.wall.report(fault));
      throw error;
    }
  });
}

function guarding<L>(
  name: string | undefined,
  owner: string,
  ledgerAt: (site: Site) => L,
  handlerFor: (site: Site, ledger: L) => Handler,
): Interception {
  return {
    unnamed: name === undefined ? 'ledger' : undefined,
    declare: (site) => {
      site.requireResult('Use @DedupOnce with "scope" in place of "key", or move it to a service method');
      ledgerAt(site);
    },
    bind: (site) => {
      const run = handlerFor(site, ledgerAt(site));
      return (self, args) => run(self, args).catch(site.fail);
    },
    // A cache can be skipped without harm. Skipping this would charge a card twice.
    unbound: () => {
      const fix = 'Get it from Nest; in a test, from a testing module that imports CachewallModule.forRoot()';
      const message = `${owner}: no application owns this instance, so nothing could stop a repeat. ${fix}`;
      return Promise.reject(new CachewallError('INVALID_ARGUMENT', message));
    },
  };
}
