import type { IncomingMessage, OutgoingHttpHeader, OutgoingHttpHeaders, ServerResponse } from 'node:http';
import type { Draft, Exchange, Next, Reply, ReplyHeaders } from '../exchange.js';
import { lengthHeader, replaceHeaders } from '../own-headers.js';
import { ResponseTap } from './response-tap.js';

/** Node's request, with what Express adds to it. */
export interface NodeRequest extends IncomingMessage {
  originalUrl?: string;
  baseUrl?: string;
  body?: unknown;
}

/** An exchange on Node's own request and response, as Express has them. */
export class NodeExchange<Req extends NodeRequest> implements Exchange<Req> {
  readonly request: Req;
  readonly incoming: IncomingMessage;
  readonly outgoing: ServerResponse;
  readonly next: Next;

  constructor(request: Req, response: ServerResponse, next: Next) {
    this.request = request;
    this.incoming = request;
    this.outgoing = response;
    this.next = next;
  }

  get url(): string {
    return this.request.originalUrl ?? this.request.url!;
  }

  get routedUrl(): string {
    return (this.request.baseUrl ?? '') + this.request.url!;
  }

  // `body` alone does not tell: Express 4 sets it to {} when no parser matches.
  get parsed(): { body: unknown } | undefined {
    const { body, readableDidRead, readableEnded } = this.request;
    return body !== undefined && (readableDidRead || readableEnded) ? { body } : undefined;
  }

  getHeader(name: string): OutgoingHttpHeader | undefined {
    return this.outgoing.getHeader(name);
  }

  getHeaders(): ReplyHeaders {
    const headers = this.outgoing.getHeaders();
    // `appendHeader` changes a list in place.
    for (const [name, value] of Object.entries(headers)) if (Array.isArray(value)) headers[name] = [...value];
    return headers;
  }

  setHeader(name: string, value: OutgoingHttpHeader): void {
    this.outgoing.setHeader(name, value);
  }

  removeHeader(name: string): void {
    this.outgoing.removeHeader(name);
  }

  send(status: number, headers: ReplyHeaders, body: Buffer): void {
    this.outgoing.writeHead(status, headers as OutgoingHttpHeaders);
    this.outgoing.end(body);
  }

  watch(maxBodyBytes: number, onDraft: (draft: Draft) => void): void {
    const response = this.outgoing;
    const tap: ResponseTap = new ResponseTap(response, maxBodyBytes, {
      onPassing: () => onDraft({ status: response.statusCode }),
      onHeld: (body) => {
        const held = { status: response.statusCode, headers: this.getHeaders(), body };
        onDraft({ ...held, release: (reply = held) => this.#release(tap, held, reply) });
      },
    });
  }

  #release(tap: ResponseTap, held: Reply, { status, headers, body }: Reply): Promise<void> {
    const response = this.outgoing;
    const prepare = (): void => {
      response.statusCode = status;
      if (status !== held.status) response.statusMessage = '';
      replaceHeaders(this, headers['transfer-encoding'] ? headers : { ...headers, ...lengthHeader(status, body) });
    };
    try {
      tap.release(prepare, body);
    } catch (error) {
      // What the handler's own call would have thrown, such as for an impossible status.
      this.next(error);
    }
    return Promise.resolve();
  }
}
