import type { Redis } from 'ioredis';
import { type Pace, rest } from './pace.js';
import { addressOf, type Server } from './server.js';

export interface Page {
  names: Buffer[];
  /** The master that holds them, if they came from a scan. */
  node?: string;
}

/** The names that match on every master, a page at a time. A name comes twice if Redis resizes its table meanwhile. */
export async function* scanKeys(server: Server, match: string, pace: Pace): AsyncGenerator<Page, void> {
  const masters = server.masters();
  const sizes = await Promise.all(masters.map((master) => server.sendTo<number>(master, 'dbsize')));
  const total = sizes.reduce((sum, size) => sum + size, 0);
  let done = 0;
  for (const [index, master] of masters.entries()) {
    const end = done + sizes[index]!;
    for await (const names of scanNode(server, master, match, pace)) {
      if (names.length > 0) yield { names, node: addressOf(master) };
      done = Math.min(done + pace.batch, end);
      pace.onProgress?.({ stage: 'scan', done, total });
    }
    done = end;
  }
}

export async function* scanNode(server: Server, node: Redis, match: string, pace: Pace): AsyncGenerator<Buffer[]> {
  pace.signal?.throwIfAborted();
  for (let cursor = '0'; ; await rest(pace)) {
    const reply = await server.sendTo<[Buffer, Buffer[]]>(node, 'scan', cursor, 'MATCH', match, 'COUNT', pace.batch);
    yield reply[1];
    cursor = reply[0].toString();
    if (cursor === '0') return;
  }
}
