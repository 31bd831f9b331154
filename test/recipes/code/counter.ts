import { Inject, Injectable } from '@nestjs/common';
import { DedupOnce } from 'cachewall/nest';
import type { Redis } from 'ioredis';

export interface Click {
  eventId: string;
  adId: string;
  day: string;
}

const WEEK_SECONDS = 7 * 24 * 3600;

@Injectable()
export class ClickCounter {
  constructor(@Inject('REDIS') private readonly redis: Redis) {}

  @DedupOnce({ name: 'clicks', mode: 'drop', window: '24h', key: (click: Click) => click.eventId })
  async count(click: Click): Promise<void> {
    const key = `clicks:${click.day}:${click.adId}`;
    // One transaction, so the counter never exists without an expiry.
    const replies = await this.redis.multi().incr(key).expire(key, WEEK_SECONDS).exec();
    for (const [error] of replies ?? []) if (error) throw error;
  }

  async total(adId: string, day: string): Promise<number> {
    return Number(await this.redis.get(`clicks:${day}:${adId}`));
  }
}
