import { type DynamicModule, Module } from '@nestjs/common';
import { DemoController } from './demo.controller.js';
import { FloodsService } from './floods.service.js';
import { NaiveOffers } from './naive-offers.js';
import { Offers } from './offers.js';
import { PageController } from './page.controller.js';
import { ProtectedOffers } from './protected-offers.js';

@Module({ controllers: [DemoController, PageController], providers: [FloodsService, Offers, ProtectedOffers] })
export class DemoModule {
  static register(redisUrl: string | undefined): DynamicModule {
    const useFactory = (offers: Offers): NaiveOffers => new NaiveOffers(offers, redisUrl);
    return { module: DemoModule, providers: [{ provide: NaiveOffers, inject: [Offers], useFactory }] };
  }
}
