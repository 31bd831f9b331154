import { Injectable } from '@nestjs/common';
import { BloomSource, Cacheable, CacheEvict } from 'cachewall/nest';
import { type CachedOffers, type Offer, Offers, TTL_MS } from './offers.js';

@Injectable()
export class ProtectedOffers implements CachedOffers {
  constructor(private readonly offers: Offers) {}

  // The default jitter, a tenth, suits lifetimes of minutes. Of three seconds it would be little more than one wave.
  @Cacheable({ cache: 'offers', key: (id) => id, ttl: TTL_MS, jitter: 0.5, absent: () => null })
  find(id: number): Promise<Offer | null> {
    return this.offers.find(id);
  }

  @BloomSource('offers', { capacity: 10_000 })
  ids(): Promise<number[]> {
    return this.offers.ids();
  }

  @CacheEvict({ cache: 'offers', all: true })
  async clear(): Promise<void> {}
}
