import { startRedis } from '../../test/support/redis-server.js';
import { startWorker } from '../../test/support/worker.js';
import type { Row } from '../harness/tables.js';
import { TWO_TIER_PEERS } from '../subjects/index.js';

/** What four instances of each two-tier cache do in the situations that hurt. */
export async function behaviourRows(): Promise<Row[]> {
  const rows: Row[] = [];
  for (const name of ['cachewall', ...TWO_TIER_PEERS]) {
    const server = await startRedis();
    const place = { url: server.url, seeds: [], prefix: 'bench' };
    const worker = await startWorker(new URL('behaviour.worker.ts', import.meta.url), { name, place });
    try {
      const row = {
        Cache: name,
        'Loads of one cold key': await worker.call('coldKeyLoads'),
        'Loads of 2,000 unknown ids': await worker.call('unknownIdLoads'),
        'Evicted during its load': await worker.call('afterEvictionDuringLoad'),
        'Evicted on another instance': await worker.call('afterEvictionElsewhere'),
        'A Date from Redis': await worker.call('dateOnAnotherInstance'),
      };
      server.freeze();
      rows.push({ ...row, 'Redis frozen': await worker.call('timedRead') });
    } finally {
      await worker.stop();
      await server.stop();
    }
  }
  return rows;
}
