import {
  Inject,
  Injectable,
  type OnApplicationBootstrap,
  type OnApplicationShutdown,
  type OnModuleInit,
} from '@nestjs/common';
import { ApplicationConfig, HttpAdapterHost, LazyModuleLoader, ModulesContainer } from '@nestjs/core';
import { Cachewall } from '../cachewall.js';
import { Providers } from './binding/providers.js';
import { cacheProviders, CacheTokensModule } from './decorators/inject-cache.js';
import { CachewallErrorFilter } from './exceptions.js';

/** Starts and stops the wall with its application. */
@Injectable()
export class Lifecycle implements OnModuleInit, OnApplicationBootstrap, OnApplicationShutdown {
  readonly #wall: Cachewall;
  readonly #providers: Providers;
  #hasStarted = false;

  constructor(
    @Inject(Cachewall) wall: Cachewall,
    @Inject(Providers) providers: Providers,
    @Inject(ModulesContainer) modules: ModulesContainer,
    @Inject(LazyModuleLoader) loader: LazyModuleLoader,
    @Inject(ApplicationConfig) config: ApplicationConfig,
    @Inject(HttpAdapterHost) adapters: HttpAdapterHost,
  ) {
    this.#wall = wall;
    this.#providers = providers;
    // Nest tries the filter that was added last first, so every filter of the application comes before this one.
    config.addGlobalFilter(new CachewallErrorFilter(wall, adapters));
    this.#followLazyModules(loader, modules);
  }

  onModuleInit(): void {
    this.#providers.watchRequestFactories();
  }

  // Not in onModuleInit: a filter's source needs the database that other modules connect, migrate and seed there.
  async onApplicationBootstrap(): Promise<void> {
    this.#hasStarted = true;
    this.#providers.start();
    await this.#wall.ready();
  }

  // The one hook that comes after the server has stopped. A global module's comes last.
  onApplicationShutdown(): Promise<void> {
    return this.#wall.close();
  }

  // Nest calls no hook for a lazy module.
  #followLazyModules(loader: LazyModuleLoader, modules: ModulesContainer): void {
    const load = loader.load.bind(loader);
    loader.load = async (importModule, options) => {
      const definition = await importModule();
      provideNewCacheTokens(modules);
      const loaded = await load(() => definition, options);
      if (this.#hasStarted) this.#providers.start();
      else this.#providers.discover();
      return loaded;
    };
  }
}

function provideNewCacheTokens(modules: ModulesContainer): void {
  const host = [...modules.values()].find(({ metatype }) => metatype === CacheTokensModule)!;
  for (const provider of cacheProviders().filter(({ provide }) => !host.hasProvider(provide))) {
    host.addProvider(provider);
    host.exports.add(provider.provide);
  }
}
