import type { ReplyHeaders } from '../exchange.js';
import { hasDirective, namesIn } from '../header-lists.js';

const KEPT = new Set([200, 203, 204, 301, 308]);
const ABSENT = new Set([404, 410]);

export function isAbsence(status: number): boolean {
  return ABSENT.has(status);
}

/** Why a reply belongs to its own request alone, if it does. */
export function refusalOf(status: number, headers: ReplyHeaders, isPublic: boolean): string | undefined {
  if (!KEPT.has(status) && !ABSENT.has(status)) return 'status';
  if (headers['set-cookie'] !== undefined) return 'set-cookie';
  if (hasDirective(headers['cache-control'], 'no-store')) return 'no-store';
  if (isPublic && hasDirective(headers['cache-control'], 'private')) return 'private';
  if (namesIn(headers.vary).includes('*')) return 'vary';
  if (hasDirective(headers['content-type'], 'text/event-stream')) return 'stream';
  return undefined;
}
