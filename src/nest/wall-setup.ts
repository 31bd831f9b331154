import { Inject, Injectable, Logger } from '@nestjs/common';
import { ModulesContainer } from '@nestjs/core';
import * as v from 'valibot';
import type { CacheOptions } from '../cache/options.js';
import { Cachewall } from '../cachewall.js';
import { CachewallError } from '../common/errors.js';
import { parseOptions } from '../common/options.js';
import type { CachewallOptions } from '../wall-options.js';
import type { Binder } from './binding/binder.js';
import { BINDER } from './binding/declaration.js';
import { Providers } from './binding/providers.js';

export interface CachewallModuleOptions extends CachewallOptions {
  /** Caches by name, for decorators and `@InjectCache`. */
  caches?: Record<string, CacheOptions<never>>;
}

/** The token of the module's options, for a test's `overrideProvider`. */
export const CACHEWALL_OPTIONS = Symbol.for('cachewall.options');

const schema = v.looseObject({ caches: v.optional(v.record(v.string(), v.unknown())) });

/** Makes the wall, and declares on it all that the options and decorators name before any provider gets it. */
@Injectable()
export class WallSetup {
  readonly providers: Providers;
  readonly #options: CachewallModuleOptions;
  readonly #binder: Binder;
  readonly #modules: ModulesContainer;
  #isEquipped = false;

  constructor(
    @Inject(CACHEWALL_OPTIONS) options: CachewallModuleOptions,
    @Inject(BINDER) binder: Binder,
    @Inject(ModulesContainer) modules: ModulesContainer,
  ) {
    parseOptions(schema, options, 'CachewallModule');
    if ([...modules.values()].filter((module) => module.hasProvider(BINDER)).length > 1) {
      const fix = 'Call forRoot or forRootAsync once, in the root module: it is global';
      throw new CachewallError(
        'INVALID_OPTION',
        `CachewallModule is imported twice, which would split its caches. ${fix}`,
      );
    }
    this.providers = new Providers(binder);
    this.#options = options;
    this.#binder = binder;
    this.#modules = modules;
  }

  async open(): Promise<Cachewall> {
    const options = { ...this.#options, logger: this.#options.logger ?? new Logger('Cachewall') };
    delete options.caches;
    const wall = new Cachewall(options);
    try {
      this.equip(wall);
      return wall;
    } catch (error) {
      await wall.close();
      throw error;
    }
  }

  /** Also for a wall that a test has put in place of ours. */
  equip(wall: Cachewall): void {
    if (this.#isEquipped) return;
    this.#isEquipped = true;
    for (const [name, options] of Object.entries(this.#options.caches ?? {})) wall.cache(name, options);
    this.providers.discover(this.#modules.values());
    this.#binder.attach(wall);
  }
}
