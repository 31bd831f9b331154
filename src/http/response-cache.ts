import { LRUCache } from 'lru-cache';
import { Absence, type Cache, type Candidate, uncached } from '../cache/types.js';
import type { Cachewall } from '../cachewall.js';
import { CachewallError, hasCode, quote } from '../common/errors.js';
import { keyId } from '../common/keys.js';
import { MAX_NAME_LENGTH } from '../common/options.js';
import type { EndCheck } from '../filter/verifier.js';
import { beforeHead } from './capture.js';
import { CompressedCopies, EncodingChoices, reuseCompressed } from './compression.js';
import { awaitsReply, type Exchange, hasBody, sendJson, sendProblem } from './exchange.js';
import { FailedFill, Fill, type FillRoute } from './fill.js';
import { amendHeaders, type OwnHeaders } from './headers.js';
import { OneTimeBudget } from './one-time-budget.js';
import { type ResponseCacheSettings, type ResponseFilter, scopeId } from './options.js';
import { marksOf, replyKey, routeId } from './reply-key.js';
import {
  DISCONNECTED_HIT,
  isAbsence,
  labelLast,
  labels,
  markPrivate,
  type StoredReply,
  validated,
} from './stored-reply.js';

const MAX_ROUNDS = 8;
/** Waiters let one more of them try after a 5xx. They do not each try in turn. */
const MAX_FAILURES = 2;
const MAX_STREAMED_KEYS = 1024;
/** A stored 404 is an absent result whose reason is the reply. */
const asReply = (reason: unknown): StoredReply => reason as StoredReply;
const REJECTED = labels(['HIT', 'hit; detail=filter']);

/** One of the routes that a `CachedRoute` is mounted on. */
export interface RouteInfo {
  /** From `routeId`. */
  readonly id: string;
  readonly cache: Cache<StoredReply>;
  /** For people, as in `GET /orders/:id` or `Orders.find`. */
  readonly label: string;
  /** In lower case: headers that are the route's own, although they are set before its handler runs. */
  readonly declaredHeaders?: readonly string[];
}

/** The rules of response caching, for one set of options. */
export class CachedRoute<Req> {
  readonly #wall: Cachewall;
  readonly #settings: ResponseCacheSettings<Req>;
  readonly #cacheOf: (label: string) => Cache<StoredReply>;
  readonly #varyHeader: OwnHeaders | undefined;
  /** Keys whose last reply was a stream. Their handlers see conditions, so that files still get their 304. */
  readonly #streamed = new LRUCache<string, true>({ maxSize: MAX_STREAMED_KEYS, sizeCalculation: () => 1 });
  readonly #budget: OneTimeBudget;
  readonly #encodings = new EncodingChoices();

  constructor(wall: Cachewall, settings: ResponseCacheSettings<Req>, owner: string) {
    const { name, signature, vary } = settings;
    const named = name === undefined ? undefined : wall.cache(name, settings.cache);
    this.#wall = wall;
    this.#settings = settings;
    this.#cacheOf = named ? () => named : wall.routeCaches(signature, settings.cache, owner);
    this.#budget = new OneTimeBudget(settings.maxOneTimeBytes);
    if (vary.length > 0) this.#varyHeader = { set: {}, appended: [['vary', vary.join(', ')]], removed: [] };
  }

  /** `identity` tells the route from every other that may answer its URLs, and is the same on every instance. */
  mount(identity: string, label: string, declaredHeaders?: readonly string[]): RouteInfo {
    const { name, signature } = this.#settings;
    // Replies that were stored under other options, such as a longer `ttl`, are not this route's.
    const id = routeId(name === undefined ? `${signature} ${identity}` : identity);
    return { id, cache: this.#cacheOf(label.slice(0, MAX_NAME_LENGTH)), label, declaredHeaders };
  }

  /** Answers from the cache, or lets the request go on to its handler. A hit in memory takes no promise. */
  handle(exchange: Exchange<Req>, route: RouteInfo): Promise<void> | void {
    const { incoming } = exchange;
    if (incoming.method !== 'GET' && incoming.method !== 'HEAD') return exchange.next();
    if (this.#varyHeader) amendHeaders(exchange, this.#varyHeader);
    if (incoming.headers.range !== undefined) return this.#bypass(exchange, 'range');
    if (hasBody(incoming)) return this.#bypass(exchange, 'body');
    try {
      const scope = scopeId(this.#settings.scope, exchange.request);
      if (scope === undefined) return this.#bypass(exchange, 'no-scope');
      let key = route.id + replyKey(exchange, this.#settings, scope);
      let isSuited = false;
      const options = { absent: asReply, suits: (found: StoredReply) => (isSuited = found.suits(exchange)) };
      for (let reply, round = 0; round < MAX_ROUNDS && (reply = route.cache.peek(key, options)); round++) {
        if (isSuited) {
          this.#onHit(exchange, route, scope, key, reply);
          return this.#serve(exchange, reply);
        }
        key = variantKey(key, reply, exchange);
      }
      return this.#lookUp(exchange, route, scope, key).catch(exchange.next);
    } catch (error) {
      exchange.next(error);
    }
  }

  /** Goes round again after finding another variant, or after waiting for a request whose handler failed. */
  async #lookUp(exchange: Exchange<Req>, route: RouteInfo, scope: string, firstKey: string): Promise<void> {
    const { tags, filter } = this.#settings;
    const passage = !filter || (await route.cache.isPaused()) || (await screen(this.#wall, filter, exchange));
    if (!passage) return;
    const check = passage === true ? undefined : passage;
    const own = typeof tags === 'function' ? tags(exchange.request) : tags;
    const fill = new Fill(exchange, this.#fillRoute(route));
    const path = pathOf(exchange, route, scope);
    let key = firstKey;
    const admits = (candidate: Candidate): boolean => this.#budget.admits(path, key, fill.keptBytes, candidate);
    const urlMarks = (): string => marksOf(exchange, this.#settings);
    const suits = (found: StoredReply): boolean => found.suits(exchange);
    const options = { absent: asReply, suits, tags: own, inlineRefresh: true, admits, urlMarks, onMiss: fill.onMiss };

    for (let round = 0, failures = 0; round < MAX_ROUNDS; round++) {
      let reply: StoredReply | null | undefined;
      let failure: { error: unknown } | undefined;
      try {
        reply = await route.cache.getOrLoad(key, () => this.#load(key, fill, check), options);
      } catch (error) {
        failure = { error };
      }
      if (fill.hasStarted) return fill.settle(reply);
      if (!awaitsReply(exchange)) return;
      if (reply?.suits(exchange)) {
        if (isAbsence(reply.record.status)) check?.end('cached');
        this.#onHit(exchange, route, scope, key, reply);
        return this.#serve(exchange, reply, route.cache.servesDisconnected);
      }
      if (reply) key = variantKey(key, reply, exchange);
      if (!failure) continue;

      const { error } = failure;
      // The same middleware is mounted twice, and the outer one is storing this reply.
      if (hasCode(error, 'LOAD_CYCLE')) return exchange.next();
      if (!(error instanceof FailedFill)) throw error;
      if (error.replyStatus !== undefined && ++failures >= MAX_FAILURES) {
        return sendProblem(exchange, error.replyStatus, 'ORIGIN_FAILED', 'This resource could not be produced.');
      }
    }
    this.#bypass(exchange, 'unsettled');
  }

  async #load(key: string, fill: Fill, check: FilterCheck | undefined): ReturnType<Fill['load']> {
    const id = keyId(key);
    const loaded = await fill.load(!this.#streamed.has(id));
    if (fill.wasStreamed) this.#streamed.set(id, true);
    else if (fill.wasStreamed === false) this.#streamed.delete(id);
    // Admitting the id must end this 404, as it would have ended the filter's own.
    if (check && loaded instanceof Absence && !(await check.isStillRejected())) return uncached(undefined);
    return loaded;
  }

  /** A reply's first hit shows that its URL is no one-time URL, and so that compressed copies are worth keeping. */
  #onHit(exchange: Exchange, route: RouteInfo, scope: string, key: string, reply: StoredReply): void {
    if (!reply.copies) {
      this.#budget.onRepeat(pathOf(exchange, route, scope), key);
      const reserve = route.cache.accountFor(key, reply);
      if (reserve) reply.copies = new CompressedCopies(reply.record.body, this.#encodings, reserve);
    }
    if (reply.copies) reuseCompressed(exchange, reply.copies);
  }

  #serve(exchange: Exchange, reply: StoredReply, isDisconnected = false): void {
    const { status, own, body } = reply.record;
    amendHeaders(exchange, own);
    const headers = isDisconnected
      ? { ...reply.headers(false), ...labels(DISCONNECTED_HIT, own.set['cache-status']) }
      : reply.headers(true);
    if (exchange.carriesResult) {
      // The layers that make the reply from the result may still change its headers.
      if (this.#settings.scope !== 'public') beforeHead(exchange.outgoing, () => markPrivate(exchange.outgoing));
      return exchange.send(status, headers, body);
    }
    const sent = validated(exchange.incoming.headers, { status, headers, body });
    exchange.send(sent.status, sent.headers, sent.body);
  }

  #bypass(exchange: Exchange, reason: string): void {
    const isPrivate = this.#settings.scope !== 'public';
    labelLast(exchange, { status: ['BYPASS', `fwd=bypass; detail=${reason}`], isPrivate });
    exchange.next();
  }

  #fillRoute({ label, declaredHeaders = [] }: RouteInfo): FillRoute {
    const onPersonal = (source: string): void => {
      const message =
        `${label} has scope 'public', but its reply was built after reading ${source}, so it was not stored. ` +
        'Say whose the reply is, as in scope: (req) => req.user.id, or move that read before the cache';
      this.#wall.report(new CachewallError('UNSTORABLE_VALUE', message));
    };
    return { settings: this.#settings, declaredHeaders, onPersonal };
  }
}

/** What the keys that differ only in their query or their headers have in common. */
function pathOf({ url }: Exchange, route: RouteInfo, scope: string): string {
  return `${route.id}${url.split('?', 1)[0]}\n${scope}`;
}

/** A URL's first reply says what it varies on. Other variants are kept beside it, each under its own key. */
function variantKey(key: string, first: StoredReply, exchange: Exchange): string {
  return `~${first.variantFor(exchange)}${key}`;
}

/** An id that a filter rejects, but has let through to find out whether it exists after all. */
interface FilterCheck {
  readonly end: EndCheck;
  /** Inside a load, this also makes the entry depend on the rejection. */
  isStillRejected(): Promise<boolean>;
}

/**
 * Asks another cache's filter about the id in a request, so that writes to that cache admit new ids here too.
 * False if the request has had its 404.
 */
async function screen<Req>(
  wall: Cachewall,
  filter: ResponseFilter<Req>,
  exchange: Exchange<Req>,
): Promise<boolean | FilterCheck> {
  const id = filter.id(exchange.request);
  if (id === undefined || id === null) return true;
  // Looked up on use: the cache and its filter may be declared after the route.
  const cache = typeof filter.cache === 'string' ? wall.cache(filter.cache) : (filter.cache as Cache);
  if (!cache.hasFilter) {
    throw new CachewallError('INVALID_OPTION', `A route's "filter" names cache ${quote(cache.name)}, which has none`);
  }
  const verdict = await cache.screen(id);
  if (typeof verdict === 'function') {
    const { outgoing } = exchange;
    beforeHead(outgoing, () => verdict(outgoing.statusCode < 300 || outgoing.statusCode === 304 ? 'exists' : 'absent'));
    if (awaitsReply(exchange)) outgoing.once('close', () => verdict('absent'));
    else verdict('cached');
    return { end: verdict, isStillRejected: async () => !(await cache.mightExist(id)) };
  }
  if (verdict || !awaitsReply(exchange)) return verdict;
  if (filter.absent) sendJson(exchange, 404, filter.absent(exchange.request), REJECTED);
  else sendProblem(exchange, 404, 'NOT_FOUND', 'There is nothing with this id.', REJECTED);
  return false;
}
