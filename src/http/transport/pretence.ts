import type { ServerResponse } from 'node:http';

type Progress = 'headersSent' | 'writableEnded';

/** A held reply must look sent, or frameworks and error handlers would answer a second time. */
export function pretend(response: ServerResponse, ...steps: Progress[]): void {
  for (const step of steps) Object.defineProperty(response, step, { value: true, configurable: true });
}

export function stopPretending(response: ServerResponse): void {
  Reflect.deleteProperty(response, 'headersSent');
  Reflect.deleteProperty(response, 'writableEnded');
}

/** False if the headers promise more than this body: other bytes, or trailers. */
export function isWhole(body: Buffer, getHeader: (name: string) => unknown): boolean {
  const length = getHeader('content-length');
  return (length === undefined || Number(length) === body.length) && getHeader('trailer') === undefined;
}
