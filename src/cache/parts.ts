import type { Coherence } from '../coherence/coherence.js';
import type { Tasks } from '../common/tasks.js';
import type { Flights } from './flights.js';
import type { LoadStack } from './load-stack.js';
import type { LocalTier } from './local-tier.js';
import type { CacheMeter } from './meter.js';
import type { OriginLimit } from './origin-limit.js';
import type { CacheSpace } from './space.js';
import type { SharedStore } from './store.js';

/** What one cache's read and write paths are made of. */
export interface CacheParts {
  readonly space: CacheSpace;
  readonly local: LocalTier;
  /** False with `local: false`: then memory holds only what is loaded during an outage. */
  readonly keepsLocal: boolean;
  readonly store: SharedStore;
  readonly flights: Flights;
  readonly limit: OriginLimit;
  readonly meter: CacheMeter;
  readonly coherence: Coherence;
  readonly loads: LoadStack;
  readonly tasks: Tasks;
  readonly outageTtl: number;
}
