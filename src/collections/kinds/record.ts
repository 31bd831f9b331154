import type { ValueCodec } from '../../codec/value-codec.js';
import { CachewallError } from '../../common/errors.js';
import { type Cell, openCell } from '../intake.js';
import { fromStored, toKept } from '../members.js';
import { Buckets } from './buckets.js';
import type { Kind } from './kind.js';

const HEAP_BYTES_PER_FIELD = 200;

export interface RecordReader {
  /** Takes names in their stored form. */
  fields(names: readonly string[]): Promise<object | null>;
}

/** Redis hashes, with each field in the one that its name's digest picks. */
export const recordKind: Kind<RecordReader, null> = {
  absent: { fields: () => Promise.resolve(null) },

  async gather(loaded, intake) {
    if (!keepsDataInOwnFields(loaded)) {
      const fix = 'Give a plain object, such as a row or a lean document';
      const message = `${intake.label}: "load" must give an object whose data is in its own properties. ${fix}`;
      throw new CachewallError('INVALID_ARGUMENT', message);
    }
    const what = `${intake.label}: the name of a field that "load" gave`;
    const cells = new Map<string, Cell>();
    await intake.each(Object.keys(loaded), (name) => {
      const kept = toKept(name, what);
      intake.weigh(Buffer.byteLength(kept));
      cells.set(kept, intake.cellOf(loaded[name as string]));
    });
    return {
      size: cells.size,
      heapBytes: intake.bytes + cells.size * HEAP_BYTES_PER_FIELD,
      reader: cellReader(intake.codec, (names) => names.map((name) => cells.get(name))),
      async split(generation) {
        // Even an empty record has a part, whose expiry can slide.
        const buckets = Buckets.sizedFor(generation, Math.max(1, cells.size), intake.bytes);
        return { layout: null, parts: await buckets.hashes(cells as Map<string, Buffer>, intake.pace) };
      },
    };
  },

  readerOf: (parts, _layout, codec) =>
    cellReader(codec, (names) =>
      new Buckets(parts.generation, parts.count).ask(names, (part, asked) => parts.bytes(part, ['HMGET', ...asked])),
    ),
};

type Found = (Cell | null | undefined)[];

function cellReader(
  codec: ValueCodec<unknown>,
  fetch: (names: readonly string[]) => Found | Promise<Found>,
): RecordReader {
  return {
    async fields(names) {
      const cells = await fetch(names);
      const fields: [string, unknown][] = [];
      cells.forEach((cell, at) => cell && fields.push([fromStored(names[at]!), openCell(cell, codec)]));
      return Object.fromEntries(fields);
    },
  };
}

// A Map, or a document that serves its fields through getters, would be stored without them.
function keepsDataInOwnFields(loaded: unknown): loaded is Record<string, unknown> {
  if (Object.prototype.toString.call(loaded) !== '[object Object]') return false;
  let prototype = Object.getPrototypeOf(loaded) as object | null;
  for (; prototype && Object.getPrototypeOf(prototype); prototype = Object.getPrototypeOf(prototype) as object) {
    if (Object.values(Object.getOwnPropertyDescriptors(prototype)).some((property) => 'get' in property)) return false;
  }
  return true;
}
