import { Injectable } from '@nestjs/common';
import { Cachewall } from 'cachewall';
import { BloomSource, Cacheable } from 'cachewall/nest';
import { type CachedOffers, type Offer, Offers, TTL_MS } from './offers.js';

@Injectable()
export class ProtectedOffers implements CachedOffers {
  constructor(
    private readonly offers: Offers,
    private readonly wall: Cachewall,
  ) {}

  // The default jitter, a tenth, suits lifetimes of minutes. Of three seconds it would be little more than one wave.
  @Cacheable({ cache: 'offers', key: (id) => id, ttl: TTL_MS, jitter: 0.5, absent: () => null })
  find(id: number): Promise<Offer | null> {
    return this.offers.find(id);
  }

  @BloomSource('offers', { capacity: 10_000 })
  ids(): Promise<number[]> {
    return this.offers.ids();
  }

  async reset(offers: Offer[]): Promise<void> {
    const cache = this.wall.cache<Offer>('offers');
    await cache.clear();
    await Promise.all(offers.map((offer) => cache.set(offer.id, offer)));
  }
}
