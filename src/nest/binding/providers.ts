import type { ModulesContainer } from '@nestjs/core';
import { type Binder, type ClassBinding, NAMING } from './binder.js';
import type { Lifetime } from './declaration.js';

type Module = NonNullable<ReturnType<ModulesContainer['get']>>;
type Wrapper = NonNullable<ReturnType<Module['providers']['get']>>;

interface Found {
  readonly binding: ClassBinding;
  readonly lifetime: Lifetime;
  readonly instance: object | undefined;
}

/** Finds an application's decorated providers, those that property injection cannot reach too, and checks them. */
export class Providers {
  readonly #modules: ModulesContainer;
  readonly #binder: Binder;
  readonly #met = new WeakSet<Wrapper>();
  readonly #started = new WeakSet<Wrapper>();
  readonly #watched = new WeakSet<Wrapper>();
  readonly #found: Found[] = [];
  /** The provider, or its one instance, that a class's default names belong to. */
  readonly #owners = new Map<ClassBinding, object>();

  constructor(modules: ModulesContainer, binder: Binder) {
    this.#modules = modules;
    this.#binder = binder;
  }

  /** Safe while providers are still being made. */
  discover(): void {
    for (const wrapper of this.#unseen(this.#met)) {
      if (!wrapper.isNotMetatype) {
        this.#bindingOf(wrapper);
        continue;
      }
      this.#adopt(wrapper);
      // A fault found here is found again by `start`, which has a caller to tell.
      wrapper.settlementSignal
        ?.asPromise()
        .then(() => this.#adopt(wrapper))
        .catch(() => undefined);
      if (wrapper.isFactory && wrapper.isTransient) this.#watchFactory(wrapper);
    }
  }

  /** Once every provider is made: only then does Nest know which depend on a request. */
  watchRequestFactories(): void {
    for (const wrapper of this.#all()) {
      if (wrapper.isFactory && !wrapper.isDependencyTreeStatic()) this.#watchFactory(wrapper);
    }
  }

  /** Starts the providers that are new since the last call, and checks all: a new filter binds earlier ones too. */
  start(): void {
    this.discover();
    this.watchRequestFactories();
    const fresh: Found[] = [];
    for (const wrapper of this.#unseen(this.#started)) {
      const binding = wrapper.isNotMetatype ? this.#adopt(wrapper) : this.#bindingOf(wrapper);
      if (binding) fresh.push(this.#start(wrapper, binding));
    }
    this.#found.push(...fresh);
    fresh.forEach(addFilters);
    this.#found.forEach(check);
  }

  #start(wrapper: Wrapper, binding: ClassBinding): Found {
    const lifetime = lifetimeOf(wrapper);
    const instance = lifetime === 'singleton' ? (wrapper.instance as object) : undefined;
    // Nest makes a guard, pipe or interceptor anew for each module that uses it.
    if (!wrapper.subtype) this.#claim(binding, instance ?? wrapper);
    for (const site of binding.sites!) site.declared.declaration.start?.(site);
    return { binding, lifetime, instance };
  }

  // Two providers of one class may be set up differently, as two clients of two servers are.
  #claim(binding: ClassBinding, owner: object): void {
    if (!this.#owners.has(binding)) this.#owners.set(binding, owner);
    if (this.#owners.get(binding) === owner) return;
    for (const site of binding.sites!) {
      const { unnamed } = site.declared.declaration;
      if (!unnamed) continue;
      site.refuse(`its class is provided twice. Provide it once, subclass it for each use, or ${NAMING[unnamed]}`);
    }
  }

  #bindingOf(wrapper: Wrapper): ClassBinding | undefined {
    return this.#binder.bindingOf((wrapper.metatype?.prototype as object | undefined) ?? null);
  }

  #adopt(wrapper: Wrapper): ClassBinding | undefined {
    const hosts = wrapper.isTransient ? wrapper.getStaticTransientInstances() : [wrapper];
    return hosts.map((host) => this.#binder.adopt(host?.instance)).find(Boolean);
  }

  // What such a factory makes appears nowhere that could be searched, and its class is unknown until then.
  #watchFactory(wrapper: Wrapper): void {
    if (this.#watched.has(wrapper)) return;
    this.#watched.add(wrapper);
    const factory = wrapper.metatype as (...dependencies: unknown[]) => unknown;
    const checked = new Set<ClassBinding>();
    wrapper.metatype = async (...dependencies: unknown[]): Promise<unknown> => {
      const instance = await factory(...dependencies);
      const binding = this.#binder.adopt(instance);
      if (binding && !checked.has(binding) && this.#started.has(wrapper)) {
        const found = this.#start(wrapper, binding);
        addFilters(found);
        check(found);
        checked.add(binding);
      }
      return instance;
    };
  }

  *#unseen(seen: WeakSet<Wrapper>): Generator<Wrapper> {
    for (const wrapper of this.#all()) {
      if (seen.has(wrapper)) continue;
      yield wrapper;
      seen.add(wrapper);
    }
  }

  #all(): Wrapper[] {
    return [...this.#modules.values()]
      .flatMap((module) => [module.providers, module.controllers, module.injectables, module.middlewares])
      .flatMap((wrappers) => [...wrappers.values()] as Wrapper[])
      .filter((wrapper) => !wrapper.isAlias);
  }
}

function addFilters({ binding, lifetime, instance }: Found): void {
  for (const site of binding.sites!) site.declared.declaration.filter?.(site, lifetime, instance);
}

function check({ binding, lifetime }: Found): void {
  for (const site of binding.sites!) site.declared.declaration.check?.(site, lifetime);
}

function lifetimeOf(wrapper: Wrapper): Lifetime {
  if (!wrapper.isDependencyTreeStatic()) return 'request-scoped';
  return wrapper.isTransient ? 'transient' : 'singleton';
}
