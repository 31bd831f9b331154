import { ConfigurableModuleBuilder, type DynamicModule, Global, Module } from '@nestjs/common';
import { Cachewall } from '../cachewall.js';
import { Binder } from './binding/binder.js';
import { BINDER } from './binding/declaration.js';
import { CacheTokensModule } from './decorators/inject-cache.js';
import { httpProviders } from './http/index.js';
import { Lifecycle } from './lifecycle.js';
import { CACHEWALL_OPTIONS, type CachewallModuleOptions, WallSetup } from './wall-setup.js';

const { ConfigurableModuleClass } = new ConfigurableModuleBuilder<CachewallModuleOptions>({
  optionsInjectionToken: CACHEWALL_OPTIONS,
})
  .setClassMethodName('forRoot')
  .setFactoryMethodName('createCachewallOptions')
  .build();

/** Gives the whole application one `Cachewall`, and makes the decorators work. Import it once. */
@Global()
@Module({
  imports: [CacheTokensModule],
  providers: [
    { provide: BINDER, useClass: Binder },
    WallSetup,
    { provide: Cachewall, inject: [WallSetup], useFactory: (setup: WallSetup) => setup.open() },
    Lifecycle,
    ...httpProviders,
  ],
  exports: [Cachewall, BINDER],
})
export class CachewallModule extends ConfigurableModuleClass {
  static override forRoot(options: CachewallModuleOptions = {}): DynamicModule {
    return super.forRoot(options);
  }
}
