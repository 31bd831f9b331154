import type { OutgoingHttpHeader, OutgoingHttpHeaders, ServerResponse } from 'node:http';
import { hasDirective } from '../header-lists.js';
import { isWhole, pretend, stopPretending } from './pretence.js';

type Method = (...args: unknown[]) => unknown;
type Outlet = Record<'writeHead' | 'write' | 'end' | 'flushHeaders' | 'removeHeader', Method>;

export interface TapListener {
  /** The body is complete, and nothing leaves until `release`. */
  onHeld(body: Buffer): void;
  /** The reply is about to go out as the handler writes it. */
  onPassing(): void;
}

/** Sits on a Node response. It holds a body that comes in one piece, and gets out of the way of any other. */
export class ResponseTap {
  readonly #response: ServerResponse;
  /** The layers that were there first, such as compression. */
  readonly #outer: Outlet;
  readonly #maxBytes: number;
  readonly #listener: TapListener;
  #state: 'watching' | 'holding' | 'open' = 'watching';
  #chunks: Buffer[] = [];
  #bytes = 0;
  #hasHead = false;
  #isPiped = false;
  #droppedLength = NaN;

  constructor(response: ServerResponse, maxBytes: number, listener: TapListener) {
    const outlet = response as unknown as Outlet;
    const { writeHead, write, end, flushHeaders, removeHeader } = outlet;
    this.#response = response;
    this.#outer = { writeHead, write, end, flushHeaders, removeHeader };
    this.#maxBytes = maxBytes;
    this.#listener = listener;

    outlet.writeHead = (...args) => this.#writeHead(args);
    outlet.write = (...args) => this.#write(args);
    outlet.end = (...args) => this.#end(args);
    outlet.flushHeaders = () => this.#pass('flushHeaders', []);
    outlet.removeHeader = (name) => {
      if (/^content-length$/i.test(String(name))) this.#droppedLength = Number(response.getHeader('content-length'));
      return removeHeader.call(response, name);
    };
    response.once('pipe', () => (this.#isPiped = true));
  }

  /** `prepare` may change the status and headers. */
  release(prepare: () => void, body: Buffer): void {
    this.#state = 'open';
    stopPretending(this.#response);
    prepare();
    this.#outer.writeHead.call(this.#response, this.#response.statusCode);
    this.#outer.end.call(this.#response, body);
  }

  #writeHead(args: unknown[]): unknown {
    const response = this.#response;
    if (this.#state === 'open') return this.#outer.writeHead.apply(response, args);
    if (this.#state === 'holding' || this.#hasHead) return response;
    const [status, reason, headers] = typeof args[1] === 'string' ? args : [args[0], undefined, args[2] ?? args[1]];
    response.statusCode = status as number;
    if (reason !== undefined) response.statusMessage = reason as string;
    setHeaders(response, headers as OutgoingHttpHeaders | OutgoingHttpHeader[] | undefined);
    this.#hasHead = true;
    pretend(response, 'headersSent');
    if (hasDirective(response.getHeader('content-type'), 'text/event-stream')) this.#open();
    return response;
  }

  #write(args: unknown[]): unknown {
    if (this.#state !== 'watching' || !this.#isCompressingWholeBody() || !this.#take(args))
      return this.#pass('write', args);
    const callback = args.at(-1);
    if (typeof callback === 'function') process.nextTick(callback);
    return true;
  }

  #end(args: unknown[]): unknown {
    const response = this.#response;
    if (this.#state !== 'watching' || this.#endsEmptyPipe(args) || !this.#take(args)) return this.#pass('end', args);
    const callback = args.findLast((arg) => typeof arg === 'function') as (() => void) | undefined;
    const body = Buffer.concat(this.#chunks);
    if (!isWhole(body, (name) => response.getHeader(name))) return this.#pass('end', callback ? [callback] : []);
    if (callback) response.once('finish', callback);
    this.#chunks = [];
    this.#state = 'holding';
    pretend(response, 'headersSent', 'writableEnded');
    this.#listener.onHeld(body);
    return response;
  }

  // A compressor behind the tap drops the length of a finished body, and then writes it in pieces.
  #isCompressingWholeBody(): boolean {
    return !this.#isPiped && this.#droppedLength <= this.#maxBytes && this.#response.hasHeader('content-encoding');
  }

  // A pipe that fails before its first byte is often answered with a whole error, which is held like any other.
  #endsEmptyPipe([chunk]: unknown[]): boolean {
    return this.#isPiped && !chunk;
  }

  /** False for a chunk that is over the limit, or that Node should refuse. */
  #take([chunk, encoding]: unknown[]): boolean {
    if (!chunk || typeof chunk === 'function') return true;
    if (typeof chunk !== 'string' && !(chunk instanceof Uint8Array)) return false;
    const charset = typeof encoding === 'string' ? (encoding as BufferEncoding) : undefined;
    this.#bytes += Buffer.byteLength(chunk, charset);
    if (this.#bytes > this.#maxBytes) return false;
    this.#chunks.push(typeof chunk === 'string' ? Buffer.from(chunk, charset) : Buffer.from(chunk));
    return true;
  }

  #pass(method: keyof Outlet, args: unknown[]): unknown {
    if (this.#state === 'holding') return method === 'end' ? this.#response : true;
    this.#open();
    return this.#outer[method].apply(this.#response, args);
  }

  #open(): void {
    if (this.#state !== 'watching') return;
    const response = this.#response;
    this.#state = 'open';
    stopPretending(response);
    this.#listener.onPassing();
    if (this.#hasHead) this.#outer.writeHead.call(response, response.statusCode);
    for (const chunk of this.#chunks.splice(0)) this.#outer.write.call(response, chunk);
  }
}

/** Takes the forms that `writeHead` does: an object, a flat list of names and values, or a list of pairs. */
function setHeaders(response: ServerResponse, headers: OutgoingHttpHeaders | OutgoingHttpHeader[] | undefined): void {
  if (!Array.isArray(headers)) {
    for (const [name, value] of Object.entries(headers ?? {})) response.setHeader(name, value!);
    return;
  }
  const flat = (Array.isArray(headers[0]) ? headers.flat() : headers) as string[];
  for (let at = 0; at < flat.length; at += 2) response.removeHeader(flat[at]!);
  for (let at = 0; at < flat.length; at += 2) response.appendHeader(flat[at]!, flat[at + 1]!);
}
