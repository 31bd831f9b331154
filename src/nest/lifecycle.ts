import {
  Inject,
  Injectable,
  type OnApplicationBootstrap,
  type OnApplicationShutdown,
  type OnModuleInit,
} from '@nestjs/common';
import { ApplicationConfig, HttpAdapterHost, LazyModuleLoader, ModuleRef, ModulesContainer } from '@nestjs/core';
import { Cachewall } from '../cachewall.js';
import type { NestModule, Providers } from './binding/providers.js';
import { cacheProviders, CacheTokensModule } from './decorators/inject-cache.js';
import { CachewallErrorFilter } from './exceptions.js';
import { WallSetup } from './wall-setup.js';

/** Starts and stops the wall with its application. */
@Injectable()
export class Lifecycle implements OnModuleInit, OnApplicationBootstrap, OnApplicationShutdown {
  readonly #wall: Cachewall;
  readonly #providers: Providers;
  /** Those whose providers are all made by the time that hooks run. A lazy module joins once it has loaded. */
  readonly #modules: Set<NestModule>;

  constructor(
    @Inject(Cachewall) wall: Cachewall,
    @Inject(WallSetup) setup: WallSetup,
    @Inject(ModulesContainer) modules: ModulesContainer,
    @Inject(LazyModuleLoader) loader: LazyModuleLoader,
    @Inject(ApplicationConfig) config: ApplicationConfig,
    @Inject(HttpAdapterHost) adapters: HttpAdapterHost,
  ) {
    this.#wall = wall;
    this.#providers = setup.providers;
    this.#modules = new Set(modules.values());
    setup.equip(wall);
    // Nest tries the filter that was added last first, so every filter of the application comes before this one.
    config.addGlobalFilter(new CachewallErrorFilter(wall, adapters));
    this.#followLazyModules(loader, modules);
  }

  onModuleInit(): void {
    this.#providers.bind(this.#modules);
  }

  // Not in onModuleInit: a filter's source needs the database that other modules connect, migrate and seed there.
  async onApplicationBootstrap(): Promise<void> {
    this.#providers.start(this.#modules);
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
      const tree = treeOf(loaded, modules);
      this.#providers.bind(tree);
      if (this.#providers.isLive) this.#providers.start(tree);
      else tree.forEach((module) => this.#modules.add(module));
      return loaded;
    };
  }
}

/** A module and all that it imports. */
function treeOf(root: ModuleRef, modules: ModulesContainer): Set<NestModule> {
  const tree = new Set([...modules.values()].filter((module) => module.providers.get(ModuleRef)?.instance === root));
  for (const module of tree) for (const imported of module.imports) tree.add(imported);
  return tree;
}

function provideNewCacheTokens(modules: ModulesContainer): void {
  const host = [...modules.values()].find(({ metatype }) => metatype === CacheTokensModule)!;
  for (const provider of cacheProviders().filter(({ provide }) => !host.hasProvider(provide))) {
    host.addProvider(provider);
    host.exports.add(provider.provide);
  }
}
