import type { Server } from 'node:http';
import { setTimeout as sleep } from 'node:timers/promises';
import { ConflictException, Injectable, type OnModuleDestroy, ServiceUnavailableException } from '@nestjs/common';
import { HttpAdapterHost } from '@nestjs/core';
import { Cachewall } from 'cachewall';
import { NaiveOffers } from './naive-offers.js';
import { type CachedOffers, Offers } from './offers.js';
import { DEADLINE_MS, type Plan, POPULAR_IDS, WAVE_MS, WAVES } from './plans.js';
import { ProtectedOffers } from './protected-offers.js';
import { LOOPBACK, type WaveResult, WaveSender } from './wave-sender.js';

type Side = 'naive' | 'cachewall';

export interface Sample extends WaveResult {
  side: Side;
  /** When the wave began. */
  seconds: number;
  /** Sent to the database between this wave's start and the next one's, in the background too. */
  queries: number;
}

const WARM_UP_WAVES = 5;
/** Lets background refreshes that the warm-up set off finish outside the count. */
const SETTLE_MS = 500;

@Injectable()
export class FloodsService implements OnModuleDestroy {
  #running: AbortController | undefined;

  constructor(
    private readonly offers: Offers,
    private readonly naive: NaiveOffers,
    private readonly walled: ProtectedOffers,
    private readonly wall: Cachewall,
    private readonly http: HttpAdapterHost,
  ) {}

  /** The sides take turns, since they share a database and each would slow the other. Aborting `stop` ends it. */
  async run(plan: Plan, report: (sample: Sample) => void, stop: AbortController): Promise<void> {
    if (this.#running) throw new ConflictException('A flood is already running');
    this.#running = stop;
    try {
      await this.wall.ready();
      for (const [side, cache] of [
        ['naive', this.naive],
        ['cachewall', this.walled],
      ] as const) {
        const sender = new WaveSender(this.#ownPort(), `/demo/${side}`, stop.signal);
        const deadline = setTimeout(() => stop.abort(new Error('The flood ran out of time')), DEADLINE_MS);
        try {
          await this.#prepare(plan, cache, sender);
          for await (const wave of this.#waves(plan, sender)) report({ side, ...wave });
        } finally {
          clearTimeout(deadline);
          sender.close();
        }
      }
    } finally {
      this.#running = undefined;
    }
  }

  onModuleDestroy(): void {
    this.#running?.abort(new Error('The app is shutting down'));
  }

  // Opens the connections and warms the code, so that going first is no handicap. Nothing here is charted.
  async #prepare(plan: Plan, cache: CachedOffers, sender: WaveSender): Promise<void> {
    for (let wave = 0; wave < WARM_UP_WAVES; wave++) await sender.send(POPULAR_IDS);
    await sleep(SETTLE_MS);
    const found = await Promise.all(plan.cached.map((id) => this.offers.find(id)));
    await cache.reset(found.filter((offer) => offer !== null));
  }

  async *#waves(plan: Plan, sender: WaveSender): AsyncGenerator<Omit<Sample, 'side'>> {
    const start = performance.now();
    for (let wave = 0; wave < WAVES; wave++) {
      const [began, before] = [performance.now(), this.offers.queries];
      const [result] = await Promise.all([sender.send(plan.idsOf(wave)), sleep(WAVE_MS)]);
      yield { ...result, seconds: (began - start) / 1000, queries: this.offers.queries - before };
    }
  }

  // From the app's own socket: nothing in a request can aim a flood.
  #ownPort(): number {
    const bound = (this.http.httpAdapter.getHttpServer() as Server).address();
    if (typeof bound === 'object' && bound?.address === LOOPBACK) return bound.port;
    throw new ServiceUnavailableException(`Floods run only when the app listens on ${LOOPBACK}`);
  }
}
