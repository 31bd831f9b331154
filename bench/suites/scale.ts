import { startRedis } from '../../test/support/redis-server.js';
import { startWorker } from '../../test/support/worker.js';
import { figure, type Row } from '../harness/tables.js';

const SIZES = [1000, 10_000, 100_000, 1_000_000];

/** How time and memory grow with the number of keys. Each size gets a fresh process and a fresh Redis. */
export async function scaleRows(): Promise<Row[]> {
  const rows: Row[] = [];
  for (const keys of SIZES) {
    const server = await startRedis();
    const worker = await startWorker(new URL('scale.worker.ts', import.meta.url), {
      url: server.url,
      seeds: [],
      prefix: 'bench',
    });
    const { fillUs, readUs, memoryMiB, tagMs, clearMs, filterMs } = await worker
      .call('measure', 'products', keys)
      .finally(async () => {
        await worker.stop();
        await server.stop();
      });
    rows.push({
      Keys: keys.toLocaleString('en'),
      'Fill, µs per key': figure(fillUs),
      'Read again, µs per key': figure(readUs),
      'Process growth, MiB': figure(memoryMiB),
      '`evictTags`, ms': figure(tagMs),
      '`clear`, ms': figure(clearMs),
      'Filter build, ms': figure(filterMs),
    });
  }
  return rows;
}
