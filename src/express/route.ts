import type { IncomingMessage } from 'node:http';

/** A route as Express 4 and 5 keep it. */
export interface Route {
  readonly path: unknown;
  /** A layer without a method takes them all. */
  readonly stack: readonly { readonly handle: unknown; readonly method?: string }[];
}

export function routeOf(request: IncomingMessage): Route | undefined {
  return (request as { route?: Route }).route;
}

/** Whether the route's last handler follows this middleware, with no other in between. */
export function isBeforeHandler(middleware: unknown, request: IncomingMessage): boolean {
  const layers = routeOf(request)?.stack.filter(({ method }) => !method || method.toUpperCase() === request.method);
  return layers?.at(-2)?.handle === middleware;
}
