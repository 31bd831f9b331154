import type { IncomingMessage, OutgoingHttpHeader, ServerResponse } from 'node:http';

/** By lower-case name. */
export type ReplyHeaders = Readonly<Record<string, OutgoingHttpHeader | undefined>>;

export interface Reply {
  readonly status: number;
  readonly headers: ReplyHeaders;
  readonly body: Buffer;
}

/** A handler's finished reply, held back from its client. */
export interface HeldReply extends Reply {
  /** Sends this reply, or another with all of its headers. Resolves once outer layers have added theirs. */
  release(instead?: Reply): Promise<void>;
}

/** A stream or an oversized body, which is already on its way to the client. */
export interface PassingReply {
  readonly status: number;
  readonly body?: undefined;
}

export type Draft = HeldReply | PassingReply;

/** Where a request goes if Cachewall does not answer it: on to the handler or, with an error, to the error handlers. */
export type Next = (error?: unknown) => void;

/** One request and its reply: all that the rules need from a framework. */
export interface Exchange<Req = unknown> {
  /** What the user's functions get. */
  readonly request: Req;
  readonly incoming: IncomingMessage;
  readonly outgoing: ServerResponse;
  /** As the client sent it. */
  readonly url: string;
  /** As the router saw it, after any rewrite. */
  readonly routedUrl: string;
  /** Undefined if no parser has read the request's body. */
  readonly parsed: { body: unknown } | undefined;
  readonly next: Next;
  getHeader(name: string): OutgoingHttpHeader | undefined;
  /** A copy. */
  getHeaders(): ReplyHeaders;
  setHeader(name: string, value: OutgoingHttpHeader): void;
  removeHeader(name: string): void;
  /** Answers, on top of the headers that are already set. */
  send(status: number, headers: ReplyHeaders, body: Buffer): void;
  /** Call before `next`. `onDraft` is called once, before any byte of the handler's reply leaves. */
  watch(maxBodyBytes: number, onDraft: (draft: Draft) => void): void;
}

export const NO_BODY: Buffer = Buffer.alloc(0);

export function hasBody({ headers }: IncomingMessage): boolean {
  const length = headers['content-length'];
  return length === undefined ? headers['transfer-encoding'] !== undefined : length !== '0';
}

export function hasClientLeft({ incoming }: Exchange): boolean {
  return incoming.socket.destroyed;
}
