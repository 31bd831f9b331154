import { randomUUID } from 'node:crypto';
import { Controller, Get, Header, HttpCode, Logger, Param, ParseUUIDPipe, Post, Query, Redirect } from '@nestjs/common';
import { Cacheable } from 'cachewall/nest';
import { IdPipe } from '../common/validation.js';
import { type Ad, type AdCounts, AdsService } from './ads.service.js';

interface ShownAd extends Ad {
  impressionUrl: string;
  clickUrl: string;
}

@Controller('ads')
export class AdsController {
  readonly #logger = new Logger(AdsController.name);

  constructor(private readonly ads: AdsService) {}

  @Get()
  @Header('Cache-Control', 'no-store')
  async show(): Promise<ShownAd[]> {
    const view = randomUUID();
    return (await this.ads.all()).map((ad) => ({
      ...ad,
      impressionUrl: `/ads/${ad.position}/impression?view=${view}`,
      clickUrl: `/ads/${ad.position}/click?view=${view}`,
    }));
  }

  @Post(':position/impression')
  @HttpCode(204)
  async impression(
    @Param('position', IdPipe) position: number,
    @Query('view', ParseUUIDPipe) view: string,
  ): Promise<void> {
    await this.ads.count(view, await this.ads.at(position), 'impression');
  }

  // Only the counting runs once. The visitor is always sent on, even if it fails.
  @Get(':position/click')
  @Redirect()
  async click(
    @Param('position', IdPipe) position: number,
    @Query('view', ParseUUIDPipe) view: string,
  ): Promise<{ url: string }> {
    const ad = await this.ads.at(position);
    await this.ads.count(view, ad, 'click').catch((error: unknown) => this.#logger.error(error));
    return { url: `/products/${ad.productId}` };
  }

  // Nothing evicts this: the counts change all the time, and may be a second old.
  @Get('counts')
  @Cacheable({ ttl: '1s' })
  counts(): Promise<AdCounts[]> {
    return this.ads.counts();
  }
}
