import { isObservable } from 'rxjs';
import { CachewallError } from '../common/errors.js';
import type { Method } from './binding/declaration.js';
import type { Site } from './binding/site.js';

export const NOT_FOR_OBSERVABLES =
  'it returns an Observable, which does its work only when subscribed to. Return firstValueFrom(…) instead';

/** Calls a method whose work must be over when its promise settles. */
export async function complete(site: Site, method: Method, self: object, args: unknown[]): Promise<unknown> {
  const result = await method.apply(self, args);
  if (isObservable(result)) throw new CachewallError('INVALID_ARGUMENT', `${site.label}: ${NOT_FOR_OBSERVABLES}`);
  return result;
}
