import { RequestMethod } from '@nestjs/common';
import { MetadataScanner, type ModulesContainer } from '@nestjs/core';
import type { Cachewall } from '../../cachewall.js';
import { CachewallError } from '../../common/errors.js';
import type { Exchange } from '../../http/exchange.js';
import { INNERMOST } from './handler-tracer.js';

// Nest's metadata keys. The module that exports them has moved between versions.
const GUARDS = '__guards__';
const INTERCEPTORS = '__interceptors__';
const METHOD = 'method';
const SSE = '__sse__';
const VERSION = '__version__';

/** The static property in which one of Cachewall's guards keeps its plan. */
export const PLAN: unique symbol = Symbol.for('cachewall.route-plan');

export interface RouteRules {
  handle(exchange: Exchange): void;
}

/** What a decorator asks for, before there is an application to give it a wall. */
export interface RoutePlan {
  readonly decorator: string;
  rulesFor(wall: Cachewall, method: GuardedMethod): RouteRules;
}

type Guard = { [PLAN]?: RoutePlan } | undefined;
type Owner = { readonly name: string; readonly prototype: Record<string, unknown> };

/** A method that may have Cachewall's route decorators. */
export class GuardedMethod {
  readonly owner: Owner;
  readonly label: string;
  readonly #handler: object;

  constructor(owner: Owner, name: string) {
    this.owner = owner;
    this.label = `${owner.name}.${name}`;
    this.#handler = owner.prototype[name] as object;
  }

  get plans(): RoutePlan[] {
    return this.#guards.flatMap((guard) => guard?.[PLAN] ?? []);
  }

  /** Such as `'GET'`. Undefined if the method is no route. */
  get httpMethod(): string | undefined {
    return RequestMethod[Reflect.getMetadata(METHOD, this.#handler) as RequestMethod];
  }

  get isEventStream(): boolean {
    return Reflect.getMetadata(SSE, this.#handler) === true;
  }

  /** Empty without versioning. */
  get version(): string {
    const version: unknown = Reflect.getMetadata(VERSION, this.#handler) ?? Reflect.getMetadata(VERSION, this.owner);
    return version === undefined ? '' : JSON.stringify([version].flat().map(String));
  }

  /** Decorators apply from the bottom up, so a guard written above ours would run after it, and not on a hit. */
  moveOwnPartsLast(): void {
    this.#moveLast(GUARDS, PLAN);
    this.#moveLast(INTERCEPTORS, INNERMOST);
  }

  assertOwnGuardsAreLast(): void {
    if (this.#guards.slice(-this.plans.length).every(isOwn)) return;
    throw this.refusal('was given another guard during start-up, which a stored reply would skip');
  }

  refusal(problem: string): CachewallError {
    return new CachewallError('INVALID_OPTION', `${this.label} ${problem}`);
  }

  #moveLast(list: string, mark: symbol): void {
    const parts =
      (Reflect.getMetadata(list, this.#handler) as (Record<symbol, unknown> | undefined)[] | undefined) ?? [];
    const sorted = parts.toSorted((a, b) => Number(a?.[mark] !== undefined) - Number(b?.[mark] !== undefined));
    Reflect.defineMetadata(list, sorted, this.#handler);
  }

  get #guards(): Guard[] {
    return (Reflect.getMetadata(GUARDS, this.#handler) as Guard[] | undefined) ?? [];
  }
}

/** The decorated routes of an application. Throws for a decorator that would silently do nothing. */
export function guardedMethods(modules: ModulesContainer): GuardedMethod[] {
  const scanner = new MetadataScanner();
  const wrappers = [...modules.values()].flatMap((module) => [
    ...module.controllers.values(),
    ...module.providers.values(),
  ]);
  const owners = new Set(wrappers.flatMap(({ metatype }) => (metatype?.prototype ? [metatype as Owner] : [])));
  const methods = [...owners]
    .flatMap((owner) => scanner.getAllMethodNames(owner.prototype).map((name) => new GuardedMethod(owner, name)))
    .filter(({ plans }) => plans.length > 0);
  for (const method of methods) {
    const decorators = method.plans.map(({ decorator }) => decorator);
    if (new Set(decorators).size < decorators.length) throw method.refusal(`has ${decorators[0]} twice`);
    if (method.httpMethod === undefined) throw method.refusal(`has ${decorators[0]}, but is not an HTTP route`);
  }
  return methods;
}

function isOwn(guard: Guard): boolean {
  return guard?.[PLAN] !== undefined;
}
