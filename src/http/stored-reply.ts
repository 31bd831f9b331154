import type { IncomingHttpHeaders, ServerResponse } from 'node:http';
import etag from 'etag';
import fresh from 'fresh';
import type { NamedClass } from '../codec/class-registry.js';
import { digest } from '../codec/digest.js';
import { beforeHead } from './capture.js';
import type { CompressedCopies } from './compression.js';
import { type Exchange, NO_BODY, type Reply, type ReplyHeaders, unpooled } from './exchange.js';
import { hasDirective, joined, lengthHeader, namesIn, type OwnHeaders, privately, secondsIn } from './headers.js';
import { variantOf } from './reply-key.js';
import { fieldValue } from './request-view.js';

export interface ReplyRecord {
  readonly status: number;
  readonly own: OwnHeaders;
  readonly body: Buffer;
  /** The request headers and other fields that it depends on, and a digest of what its own request had in them. */
  readonly vary: readonly string[];
  readonly fields: readonly string[];
  readonly variant: string;
  /** How long the handler allows it to be reused after it is stored. */
  readonly lifetimeMs: number;
  /** When its `Age` was 0, by the clock of the host that stored it. Undefined if hits state no age. */
  readonly bornAt: number | undefined;
}

/** A reply in the cache. Every hit in a process shares one, with its bytes and headers ready to write. */
export class StoredReply {
  /** The cache options that hold such replies. */
  static readonly cacheOptions = {
    isRoute: true,
    immutable: true,
    maxTtl: (reply: unknown): number => (reply as StoredReply).record.lifetimeMs,
    classes: [
      {
        name: 'cachewall.reply.2',
        class: StoredReply,
        encode: ({ record }: StoredReply) => record,
        decode: (record: ReplyRecord) => new StoredReply(record),
        immutable: true,
      } as NamedClass,
    ],
  };

  readonly record: ReplyRecord;
  /** Set by its first hit in memory. */
  copies: CompressedCopies | undefined = undefined;
  #age: number | undefined = -1;
  #headers: ReplyHeaders = {};
  #hitHeaders: ReplyHeaders = {};

  constructor(record: ReplyRecord) {
    this.record = { ...record, body: unpooled(record.body) };
  }

  /** Whether the request asks for this variant. */
  suits(exchange: Exchange): boolean {
    const { variant } = this.record;
    return variant === '' || this.variantFor(exchange) === variant;
  }

  variantFor(exchange: Exchange): string {
    const { vary, fields } = this.record;
    return variantWith(vary, exchange.incoming.headers, fields, (field) => fieldValue(exchange, field));
  }

  /** The headers to set when it is sent again. */
  headers(isHit: boolean): ReplyHeaders {
    const { status, own, body, bornAt } = this.record;
    const age = bornAt === undefined ? undefined : Math.max(0, Math.floor((Date.now() - bornAt) / 1000));
    if (age !== this.#age) {
      this.#age = age;
      this.#headers = { ...own.set, ...lengthHeader(status, body), ...(age !== undefined && { age: String(age) }) };
      this.#hitHeaders = { ...this.#headers, ...labels(HIT, own.set['cache-status']) };
    }
    return isHit ? this.#hitHeaders : this.#headers;
  }
}

/** Stands for what a request has in the headers and fields that a reply depends on. */
export function variantWith(
  vary: readonly string[],
  headers: IncomingHttpHeaders,
  fields: readonly string[],
  valueOf: (field: string) => unknown,
): string {
  const variant = variantOf(vary, headers);
  return fields.length === 0 ? variant : digest([variant, fields, fields.map(valueOf)]);
}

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

/** For how many seconds from its making the handler's own headers let a reply be reused (RFC 9111, 4.2.1). */
export function freshnessOf(own: ReplyHeaders): number {
  const control = own['cache-control'];
  if (hasDirective(control, 'no-cache')) return 0;
  const stated = secondsIn(control, 's-maxage') ?? secondsIn(control, 'max-age');
  if (stated !== undefined || own.expires === undefined) return stated ?? Infinity;
  return (Date.parse(joined(own.expires)) - Date.now()) / 1000 || 0;
}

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

/** Gives a successful reply an ETag if it has none. It is weak because outer layers may compress the body. */
export function withEtag(reply: Reply): Reply {
  const { status, headers, body } = reply;
  if (status >= 300 || headers.etag !== undefined) return reply;
  return { status, headers: { ...headers, etag: etag(body, { weak: true }) }, body };
}

/** For an adapter whose exchange carries results: the finished reply with its ETag, or a 304. */
export function withValidator(request: IncomingHttpHeaders, reply: Reply): Reply {
  return validated(request, withEtag(reply));
}

/** What the cache did: a word for `X-Cache`, and the parameters of `Cache-Status` (RFC 9211). */
export type CacheStatus = readonly [word: 'HIT' | 'MISS' | 'STALE' | 'BYPASS', parameters: string];

export const HIT: CacheStatus = ['HIT', 'hit'];
export const DISCONNECTED_HIT: typeof HIT = ['STALE', 'hit; detail=disconnected'];

/** Caches nearer to the origin come first in `Cache-Status`. */
export function labels([word, parameters]: CacheStatus, upstream = ''): ReplyHeaders {
  return { 'x-cache': word, 'cache-status': `${upstream && `${upstream}, `}cachewall; ${parameters}` };
}

export interface Labelling {
  readonly status: CacheStatus;
  /** Whether the reply must be kept out of shared caches. */
  readonly isPrivate: boolean;
}

/** Labels a reply as its head is written, so that the handler can neither overwrite nor store the labels. */
export function labelLast({ outgoing }: Exchange, labelling: Labelling): void {
  beforeHead(outgoing, () => {
    const headers = labels(labelling.status, joined(outgoing.getHeader('cache-status')));
    for (const [name, value] of Object.entries(headers)) outgoing.setHeader(name, value!);
    if (labelling.isPrivate) markPrivate(outgoing);
  });
}

export function markPrivate(response: ServerResponse): void {
  response.setHeader('cache-control', privately(response.getHeader('cache-control')));
}
