import type { IncomingHttpHeaders } from 'node:http';
import fresh from 'fresh';
import { NO_BODY, type Reply, type ReplyHeaders } from '../exchange.js';

export const CONDITIONS: readonly string[] = ['if-none-match', 'if-modified-since'];

const OF_THE_CONTENT = new Set([
  'content-type',
  'content-length',
  'content-encoding',
  'content-language',
  'transfer-encoding',
]);

/** Whether the client has this reply already. */
function isNotModified(request: IncomingHttpHeaders, status: number, headers: ReplyHeaders): boolean {
  if (request['if-none-match'] === undefined && request['if-modified-since'] === undefined) return false;
  return status >= 200 && status < 300 && fresh(request, headers);
}

function notModified(headers: ReplyHeaders): Reply {
  const kept = Object.entries(headers).filter(([name]) => !OF_THE_CONTENT.has(name));
  return { status: 304, headers: Object.fromEntries(kept), body: NO_BODY };
}

/** The reply, or a 304 if the client has it already. */
export function validated(request: IncomingHttpHeaders, reply: Reply): Reply {
  return isNotModified(request, reply.status, reply.headers) ? notModified(reply.headers) : reply;
}
