import type { Cache } from '../../cache/types.js';
import type { Cachewall } from '../../cachewall.js';
import { CachewallError, quote } from '../../common/errors.js';
import type { Exchange } from '../exchange.js';
import { sendJson, sendProblem } from '../problem.js';
import { cacheStatus } from './cache-status.js';
import type { ResponseFilter } from './options.js';

const REJECTED = cacheStatus('HIT', 'hit; detail=filter');

/** Asks another cache's filter about the id in a request, so that writes to that cache admit new ids here too. */
export class IdFilter<Req> {
  readonly #wall: Cachewall;
  readonly #options: ResponseFilter<Req>;

  constructor(wall: Cachewall, options: ResponseFilter<Req>) {
    this.#wall = wall;
    this.#options = options;
  }

  /** True if the id never existed, and the request has had its 404. */
  async answers(exchange: Exchange<Req>): Promise<boolean> {
    const { id, absent } = this.#options;
    const asked = id(exchange.request);
    if (asked === undefined || asked === null || (await this.#cache().mightExist(asked))) return false;
    if (absent) sendJson(exchange, 404, absent(exchange.request), REJECTED);
    else sendProblem(exchange, 404, 'NOT_FOUND', 'There is nothing with this id.', REJECTED);
    return true;
  }

  // Looked up on use: the cache and its filter may be declared after the route.
  #cache(): Cache {
    const given = this.#options.cache;
    const cache = typeof given === 'string' ? this.#wall.cache(given) : (given as Cache);
    if (cache.hasFilter) return cache;
    throw new CachewallError('INVALID_OPTION', `A route's "filter" names cache ${quote(cache.name)}, which has none`);
  }
}
