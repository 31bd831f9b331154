import { randomUUID } from 'node:crypto';
import { Logger, type OnApplicationShutdown } from '@nestjs/common';
import { Redis } from 'ioredis';
import { LRUCache } from 'lru-cache';
import { type CachedOffers, type Offer, type Offers, TTL_MS } from './offers.js';

interface Store {
  get(key: string): Promise<string | null> | string | undefined;
  set(key: string, text: string): unknown;
  close?(): void;
}

/** Textbook cache-aside, on the same Redis as the wall, or in memory when the wall is embedded. */
export class NaiveOffers implements CachedOffers, OnApplicationShutdown {
  readonly #offers: Offers;
  readonly #store: Store;
  #generation = randomUUID();

  constructor(offers: Offers, redisUrl: string | undefined) {
    this.#offers = offers;
    this.#store = redisUrl ? redisStore(redisUrl) : new LRUCache<string, string>({ max: 10_000, ttl: TTL_MS });
  }

  async find(id: number): Promise<Offer | null> {
    const cached = await this.#store.get(this.#keyOf(id));
    if (cached) return JSON.parse(cached) as Offer;
    const offer = await this.#offers.find(id);
    if (offer) await this.#save(offer);
    return offer;
  }

  async reset(offers: Offer[]): Promise<void> {
    this.#generation = randomUUID();
    await Promise.all(offers.map((offer) => this.#save(offer)));
  }

  onApplicationShutdown(): void {
    this.#store.close?.();
  }

  #save(offer: Offer): unknown {
    return this.#store.set(this.#keyOf(offer.id), JSON.stringify(offer));
  }

  #keyOf(id: number): string {
    return `shop-naive:${this.#generation}:${id}`;
  }
}

function redisStore(url: string): Store {
  // It connects at its first command. After a failure, the next command tries again.
  const redis = new Redis(url, { lazyConnect: true, retryStrategy: () => null, commandTimeout: 5000 });
  redis.on('error', (error) => Logger.warn(error.message, 'NaiveOffers'));
  const connected = (): Redis => {
    if (redis.status === 'end') redis.connect().catch(() => {});
    return redis;
  };
  return {
    get: (key) => connected().get(key),
    set: (key, text) => connected().set(key, text, 'PX', TTL_MS),
    close: () => redis.disconnect(),
  };
}
