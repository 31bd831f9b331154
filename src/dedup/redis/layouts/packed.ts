import { DIGEST_BYTES, recordDigest, SLOTS_PER_PAGE } from '../../record-digest.js';
import type { Layout, Operation } from './layout.js';
import { PACKED } from './packed-script.js';

const TABLES_ON_CLUSTER = 128;

/** Many ids to a small hash, so that they share the cost of a Redis key. */
export function packed(base: string, name: string, onCluster: boolean): Layout {
  const tables = onCluster ? TABLES_ON_CLUSTER : 1;
  // The name is part of the hash tag, so that different ledgers use different slots.
  const headers = Array.from({ length: tables }, (_, table) => `${base}{${name}:${table}}`);
  return {
    format: `1/packed/${tables}`,
    script: PACKED,
    locate(id, slot, release): Operation {
      const digest = recordDigest(id, slot);
      return { key: headers[digest.charCodeAt(DIGEST_BYTES - 1) % tables]!, digest, slot, release };
    },
    encode(operations) {
      let bytes = '';
      for (const { digest, slot, release } of operations) {
        bytes += digest + String.fromCharCode((slot % SLOTS_PER_PAGE) + (release ? SLOTS_PER_PAGE : 0));
      }
      // The second key never exists. Cluster answers TRYAGAIN to such a pair while their slot is being moved, so the
      // script never runs on a node that holds only some of the table.
      const header = operations[0]!.key;
      return { keys: [header, `${header}:whole`], args: [Buffer.from(bytes, 'latin1')] };
    },
    groupOf: ({ key }) => key,
  };
}
