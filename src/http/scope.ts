import * as v from 'valibot';
import { type KeyPart, keyId } from '../common/keys.js';

type MaybePart = KeyPart | null | undefined;

/** Whose a reply is: everyone's in the tenant, or that of whoever the function names. */
export type Scope<Req> = 'public' | ((request: Req) => MaybePart | readonly MaybePart[]);

export const scopeSchema: v.GenericSchema<Scope<never>, Scope<never>> = v.custom<Scope<never>>(
  (given) => given === 'public' || typeof given === 'function',
  "must be 'public', or a function that says whose request it is",
);

/** Empty for the public scope, and undefined if the function names nobody. */
export function scopeId<Req>(scope: Scope<Req>, request: Req): string | undefined {
  if (scope === 'public') return '';
  const owner = scope(request);
  if (Array.isArray(owner) ? owner.length === 0 || owner.some(isNothing) : isNothing(owner)) return undefined;
  return keyId(owner as KeyPart);
}

function isNothing(part: unknown): boolean {
  return part === undefined || part === null || part === '';
}
