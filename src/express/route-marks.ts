import type { IncomingMessage } from 'node:http';
import { routeMark } from '../http/caching/reply-key.js';
import { type Route, routeOf } from './route.js';

/**
 * Tells apart routes that answer one URL, as after `next('route')` or in two applications on one wall.
 * Express routes have no names, so their code stands in: it is the same on every instance.
 */
export class RouteMarks {
  readonly #marks = new WeakMap<Route, string>();

  of(request: IncomingMessage): string {
    const route = routeOf(request);
    if (!route) return '';
    let mark = this.#marks.get(route);
    if (mark === undefined) {
      mark = routeMark([route.path, ...route.stack.map(({ handle }) => handle)].map(String).join('\n'));
      this.#marks.set(route, mark);
    }
    return mark;
  }
}
