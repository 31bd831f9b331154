import type { Events } from './events.js';
import type { Tasks } from './tasks.js';
import type { Tenancy } from './tenancy.js';

/** What a wall gives to each of its features. */
export interface WallServices {
  readonly events: Events;
  readonly tasks: Tasks;
  readonly tenancy: Tenancy;
}
