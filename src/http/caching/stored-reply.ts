import type { IncomingHttpHeaders } from 'node:http';
import type { NamedClass } from '../../codec/class-registry.js';
import type { ReplyHeaders } from '../exchange.js';
import { lengthHeader, type OwnHeaders } from '../own-headers.js';
import { HIT } from './cache-status.js';
import { variantOf } from './reply-key.js';

export interface ReplyRecord {
  readonly status: number;
  readonly own: OwnHeaders;
  readonly body: Buffer;
  /** The request headers that it varies on, and what its own request sent in them. */
  readonly vary: readonly string[];
  readonly variant: string;
  /** By the wall clock of the instance that stored it. It serves only for `Age`. */
  readonly storedAt: number;
}

/** A reply in the cache. Every hit in a process shares one, with its bytes and headers ready to write. */
export class StoredReply {
  static readonly format: NamedClass = {
    name: 'cachewall.reply.1',
    class: StoredReply,
    encode: ({ record }: StoredReply) => record,
    decode: (record: ReplyRecord) => new StoredReply(record),
    immutable: true,
  };

  readonly record: ReplyRecord;
  #age = -1;
  #headers: ReplyHeaders = {};

  constructor(record: ReplyRecord) {
    const { body } = record;
    // A slice of Node's shared pool would keep all of the pool alive.
    const isPooled = body.length < body.buffer.byteLength;
    this.record = { ...record, body: isPooled ? Buffer.from(new Uint8Array(body).buffer) : body };
  }

  suits(headers: IncomingHttpHeaders): boolean {
    return variantOf(this.record.vary, headers) === this.record.variant;
  }

  /** The headers to set on a hit. */
  get headers(): ReplyHeaders {
    const { status, own, body, storedAt } = this.record;
    const age = Math.max(0, Math.floor((Date.now() - storedAt) / 1000));
    if (age !== this.#age) {
      this.#age = age;
      this.#headers = { ...own.set, ...lengthHeader(status, body), ...HIT, age: String(age) };
    }
    return this.#headers;
  }
}
