import { ConfigurableModuleBuilder, type DynamicModule, Global, Logger, Module } from '@nestjs/common';
import { ModulesContainer } from '@nestjs/core';
import * as v from 'valibot';
import type { CacheOptions } from '../cache/options.js';
import { Cachewall } from '../cachewall.js';
import { parseOptions } from '../common/options.js';
import type { CachewallOptions } from '../wall-options.js';
import { Binder } from './binding/binder.js';
import { BINDER } from './binding/declaration.js';
import { Providers } from './binding/providers.js';
import { CacheTokensModule } from './decorators/inject-cache.js';
import { httpProviders } from './http/index.js';
import { Lifecycle } from './lifecycle.js';

export interface CachewallModuleOptions extends CachewallOptions {
  /** Caches by name, for decorators and `@InjectCache`. */
  caches?: Record<string, CacheOptions<never>>;
}

const OPTIONS = Symbol.for('cachewall.options');
const schema = v.looseObject({ caches: v.optional(v.record(v.string(), v.unknown())) });

const { ConfigurableModuleClass } = new ConfigurableModuleBuilder<CachewallModuleOptions>({
  optionsInjectionToken: OPTIONS,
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
    { provide: Providers, inject: [BINDER], useFactory: (binder: Binder) => new Providers(binder) },
    { provide: Cachewall, inject: [OPTIONS, BINDER, Providers, ModulesContainer], useFactory: openWall },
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

async function openWall(
  options: CachewallModuleOptions,
  binder: Binder,
  providers: Providers,
  modules: ModulesContainer,
): Promise<Cachewall> {
  parseOptions(schema, options, 'CachewallModule');
  const { caches = {}, logger = new Logger('Cachewall'), ...wallOptions } = options;
  const wall = new Cachewall({ ...wallOptions, logger });
  try {
    for (const [name, cacheOptions] of Object.entries(caches)) wall.cache(name, cacheOptions);
    providers.discover(modules.values());
    binder.attach(wall);
    return wall;
  } catch (error) {
    await wall.close();
    throw error;
  }
}
