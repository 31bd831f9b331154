import { DIGEST_BYTES, pageOf, recordDigest, SLOTS_PER_PAGE } from '../../record-digest.js';
import type { Call, Layout, Operation } from './layout.js';
import { PACKED, RELEASING } from './packed-script.js';

const TABLES_ON_CLUSTER = 128;

/** Claims or releases of slots that lie in one byte of one record. */
interface Change {
  readonly index: number;
  readonly digest: string;
  readonly place: number;
  mask: number;
}

/** Many ids to a small hash, so that they share the cost of a Redis key. */
export function packed(base: string, name: string, onCluster: boolean): Layout {
  const tables = onCluster ? TABLES_ON_CLUSTER : 1;
  // The name is part of the hash tag, so that different ledgers use different slots.
  const headers = Array.from({ length: tables }, (_, table) => `${base}{${name}:${table}}`);
  // An id's events often come together, and the digest is the dearest part of a claim.
  let [lastId, lastPage, digest] = ['', -1, ''];
  return {
    format: `1/packed/${tables}`,
    script: PACKED,
    locate(id, slot, release): Operation {
      const page = pageOf(slot);
      if (id !== lastId || page !== lastPage) [lastId, lastPage, digest] = [id, page, recordDigest(id, slot)];
      return { key: headers[digest.charCodeAt(DIGEST_BYTES - 1) % tables]!, digest, slot, release };
    },
    encode,
    groupOf: ({ key }) => key,
  };
}

/** An operation joins only its record's latest change, so those of one record still apply in order. */
function encode(operations: readonly Operation[]): Call {
  const changes: Change[] = [];
  const latest = new Map<string, Change>();
  const indexes = operations.map(({ digest, slot, release }) => {
    const place = ((slot % SLOTS_PER_PAGE) >> 3) + (release ? RELEASING : 0);
    let change = latest.get(digest);
    if (change?.place !== place) {
      changes.push((change = { index: changes.length, digest, place, mask: 0 }));
      latest.set(digest, change);
    }
    change.mask |= bitOf(slot);
    return change.index;
  });
  let bytes = '';
  for (const { digest, place, mask } of changes) bytes += digest + String.fromCharCode(place, mask);
  // The second key never exists. Cluster answers TRYAGAIN to such a pair while their slot is being moved, so the
  // script never runs on a node that holds only some of the table.
  const header = operations[0]!.key;
  return {
    keys: [header, `${header}:whole`],
    args: [Buffer.from(bytes, 'latin1')],
    // Each bit that changed goes to the first operation that asked for it.
    outcomes(answer) {
      const changed = [...answer];
      return operations.map(({ slot }, at) => {
        const bit = changed[indexes[at]!]! & bitOf(slot);
        changed[indexes[at]!]! -= bit;
        return bit !== 0;
      });
    },
  };
}

function bitOf(slot: number): number {
  return 1 << (slot & 7);
}
