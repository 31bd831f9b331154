import type { Exchange } from '../exchange.js';
import { sendProblem } from '../problem.js';
import { LONGEST_KEY } from './idempotency-key.js';

const PROBLEMS = {
  KEY_MISSING: [400, 'This request needs an Idempotency-Key header.'],
  KEY_INVALID: [400, `The Idempotency-Key header must hold one key of 1 to ${LONGEST_KEY} printable ASCII characters.`],
  NO_SCOPE: [400, 'It is not known whose request this is, so its Idempotency-Key cannot be honoured.'],
  BODY_NOT_COMPARABLE: [400, 'This body is too large or too deeply nested to be compared with a repeat.'],
  BODY_NOT_PARSED: [
    415,
    'This body cannot be compared with a repeat: the route needs a parser for it, or a fingerprint.',
  ],
  IN_FLIGHT: [409, 'The first request with this Idempotency-Key is still being processed.'],
  ABANDONED: [409, 'The first request with this Idempotency-Key was interrupted, and its outcome is unknown.'],
  RESULT_NOT_KEPT: [409, 'A request with this Idempotency-Key has been processed, but its reply cannot be repeated.'],
  FINGERPRINT_MISMATCH: [422, 'This Idempotency-Key was first used with another method, URL or body.'],
  UNAVAILABLE: [503, 'The Idempotency-Key cannot be recorded now, so the request was not processed.'],
} as const;

export type ProblemCode = keyof typeof PROBLEMS;

export function isProblem(code: string): code is ProblemCode {
  return Object.hasOwn(PROBLEMS, code);
}

export function refuse(exchange: Exchange, code: ProblemCode): void {
  const [status, detail] = PROBLEMS[code];
  const isPassing = code === 'IN_FLIGHT' || code === 'UNAVAILABLE';
  sendProblem(exchange, status, code, detail, isPassing ? { 'retry-after': '1' } : undefined);
}
