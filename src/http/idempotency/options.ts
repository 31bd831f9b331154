import * as v from 'valibot';
import { callback, duration, type Duration, MAX_TIMER_MS, nameSchema, parseOptions } from '../../common/options.js';
import { onceSchema } from '../../dedup/options.js';
import type { OnceOptions } from '../../dedup/types.js';
import { bodyLimitSchema, ROOM_FOR_HEADERS } from '../body-limit.js';
import { type Scope, scopeSchema } from '../scope.js';

const INHERITED = ['window', 'lease', 'onAbandoned', 'onUnavailable', 'allowEviction', 'tenant'] as const;

export interface IdempotencyOptions<Req> extends Pick<OnceOptions, (typeof INHERITED)[number]> {
  /** Whose keys and replies these are. A function that gives nothing refuses the request. */
  scope: Scope<Req>;
  /** `false` lets a request without a key through, unprotected. Default true. */
  required?: boolean;
  /** Gives the route a space of keys of its own. By default all routes share one. */
  name?: string;
  /** The data that must be the same in a repeat, besides method and URL. Default: the parsed body. */
  fingerprint?: (request: Req) => unknown;
  /** A larger reply counts as done, but cannot be replayed. Default 1 MiB. */
  maxBodyBytes?: number;
  /** How long to wait for a handler's reply after its client has left. Then the key counts as done. Default `'1m'`. */
  timeout?: Duration;
}

export interface IdempotencySettings<Req> extends Pick<IdempotencyOptions<Req>, 'scope' | 'name' | 'fingerprint'> {
  readonly required: boolean;
  readonly maxBodyBytes: number;
  readonly timeout: number;
  readonly once: OnceOptions;
}

const schema = v.strictObject({
  ...v.pick(onceSchema, INHERITED).entries,
  scope: scopeSchema,
  required: v.optional(v.boolean(), true),
  name: v.optional(nameSchema),
  fingerprint: v.optional(callback<(request: unknown) => unknown>()),
  maxBodyBytes: bodyLimitSchema,
  timeout: v.optional(duration(1, MAX_TIMER_MS), '1m'),
});

export function parseIdempotencyOptions<Req>(given: IdempotencyOptions<Req>, owner: string): IdempotencySettings<Req> {
  const { scope, required, name, fingerprint, maxBodyBytes, timeout, ...policy } = parseOptions(
    schema,
    given ?? {},
    owner,
  );
  const once = { ...policy, maxResultBytes: maxBodyBytes + ROOM_FOR_HEADERS };
  return { scope: scope as Scope<Req>, required, name, fingerprint, maxBodyBytes, timeout, once };
}
