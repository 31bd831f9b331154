import { type CanActivate, type ExecutionContext, Inject, Injectable, UseGuards } from '@nestjs/common';
import { ModuleRef } from '@nestjs/core';
import { CachewallError } from '../../common/errors.js';
import { PLAN, type RoutePlan } from './guarded-methods.js';
import { HttpRoutes } from './http-routes.js';

/**
 * Puts a route's rules in its last guard: every other guard has then had its say, and a request that the rules answer
 * pays for none of Nest's interceptors, pipes or serialisation.
 */
export function guardRoute(plan: RoutePlan): MethodDecorator {
  @Injectable()
  class CachewallRouteGuard implements CanActivate {
    static readonly [PLAN] = plan;
    readonly #modules: ModuleRef;
    #routes: HttpRoutes | undefined;

    constructor(@Inject(ModuleRef) modules: ModuleRef) {
      this.#modules = modules;
    }

    canActivate(context: ExecutionContext): boolean | Promise<boolean> {
      if (context.getType() !== 'http') return true;
      this.#routes ??= this.#findRoutes();
      return this.#routes.enter(plan, context);
    }

    onModuleInit(): void {
      this.#routes ??= this.#findRoutes();
    }

    #findRoutes(): HttpRoutes {
      try {
        return this.#modules.get(HttpRoutes, { strict: false });
      } catch (cause) {
        throw new CachewallError('INVALID_OPTION', `${plan.decorator} needs CachewallModule.forRoot()`, { cause });
      }
    }
  }
  return UseGuards(CachewallRouteGuard);
}
