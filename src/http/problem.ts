import { STATUS_CODES } from 'node:http';
import type { Exchange, ReplyHeaders } from './exchange.js';

/** Answers with an RFC 9457 problem. `code` is stable; `detail` is for people. */
export function sendProblem(
  exchange: Exchange,
  status: number,
  code: string,
  detail: string,
  headers?: ReplyHeaders,
): void {
  const problem = { type: 'about:blank', title: STATUS_CODES[status], status, detail, code };
  sendJson(exchange, status, problem, { 'content-type': 'application/problem+json', ...headers });
}

export function sendJson(exchange: Exchange, status: number, value: unknown, headers?: ReplyHeaders): void {
  const body = Buffer.from(JSON.stringify(value) ?? 'null');
  const described = { 'content-type': 'application/json; charset=utf-8', 'content-length': String(body.length) };
  exchange.send(status, { ...described, ...headers }, body);
}
