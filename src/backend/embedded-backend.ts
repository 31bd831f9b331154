import { EmbeddedStore } from '../cache/embedded-store.js';
import type { LocalTier } from '../cache/local-tier.js';
import type { CacheSpace } from '../cache/space.js';
import { Solo } from '../coherence/solo.js';
import type { WallServices } from '../common/wall-services.js';
import { MemoryFilterStore } from '../filter/memory-store.js';
import type { Backend } from './backend.js';

const done = (): Promise<void> => Promise.resolve();

/** One process and no server. */
export function embeddedBackend(services: WallServices, localBytes: number): Backend {
  const coherence = new Solo(services.events);
  return {
    ...services,
    coherence,
    isEmbedded: true,
    link: undefined,
    inspector: undefined,
    dedupStorage: { embeddedBytes: localBytes },
    mirrorBudget: { bytesLeft: localBytes / 2 },
    storeFor: (space: CacheSpace, local: LocalTier) => new EmbeddedStore(space, local),
    filterStoreFor: (cache) => new MemoryFilterStore(cache, coherence.history),
    tryBuildLock: () => Promise.resolve({ release: done }),
    connected: done,
    state: () => ({ redis: services.tasks.closed ? 'closed' : 'embedded', breaker: 'closed', deferredEvictions: 0 }),
    close: () => Promise.resolve(coherence.close()),
  };
}
