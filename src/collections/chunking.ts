import { hash } from 'node:crypto';
import { batchesOf, range } from '../common/arrays.js';
import { PLACEHOLDER } from './members.js';
import { TimeSlicer } from './time-slicer.js';

// A collection is stored as chunks, each a small Redis key. Ordered data is cut into runs, and data that is looked up
// by name is spread over buckets.

/** The bounds of one chunk. They keep writing, reading and freeing it short. */
export const CHUNK_ELEMENTS = 512;
export const CHUNK_BYTES = 128 * 1024;
const COMMANDS_IN_FLIGHT = 4;

export type Argument = string | number | Buffer;

/** The one command that creates a chunk, without the key's name. */
export interface Chunk {
  readonly command: 'RPUSH' | 'SADD' | 'ZADD' | 'HSET';
  readonly args: readonly Argument[];
}

/**
 * Runs commands on the chunks of one generation. A reply that is not an array comes as an array of one. A missing
 * chunk, or a reply of another length than `expected`, rejects with `ChunkLost`.
 */
export interface StoredChunks {
  readonly generation: string;
  readonly count: number;
  text<R>(chunk: number, command: readonly Argument[], expected?: number): Promise<R[]>;
  bytes(chunk: number, command: readonly Argument[], expected?: number): Promise<Buffer[]>;
}

/** Where one chunk's share of a range is. Both ends are included, as Redis takes them. */
export type Span = readonly [chunk: number, first: number, last: number];

/** Cuts a sequence into bounded runs, one for each chunk. */
export function cutIntoRuns<T>(items: readonly T[], longest: number, bytesOf: (item: T) => number): T[][] {
  const runs: T[][] = [];
  let bytes = Infinity;
  for (const item of items) {
    const size = bytesOf(item);
    if ((bytes += size) > CHUNK_BYTES || runs.at(-1)!.length === longest) {
      runs.push([]);
      bytes = size;
    }
    runs.at(-1)!.push(item);
  }
  return runs;
}

/** The position that follows each run. */
export function endsOf(runs: readonly unknown[][]): number[] {
  let end = 0;
  return runs.map((run) => (end += run.length));
}

/** The spans that hold positions `from` up to, but without, `to`. */
export function spansOf(ends: readonly number[], from: number, to: number): Span[] {
  const spans: Span[] = [];
  for (let chunk = firstWhere(ends, (end) => end > from); chunk < ends.length && from < to; chunk++) {
    const start = ends[chunk - 1] ?? 0;
    spans.push([chunk, from - start, Math.min(to, ends[chunk]!) - start - 1]);
    from = ends[chunk]!;
  }
  return spans;
}

/** Binary search. The test must fail for a leading stretch of the items and pass for the rest. */
export function firstWhere<T>(items: ArrayLike<T>, test: (item: T) => boolean): number {
  let low = 0;
  let high = items.length;
  while (low < high) {
    const middle = (low + high) >> 1;
    if (test(items[middle]!)) high = middle;
    else low = middle + 1;
  }
  return low;
}

/** Spreads names over chunks by a digest. The generation seeds it, so no choice of names can crowd one chunk. */
export class Buckets {
  readonly count: number;
  readonly #seed: string;

  constructor(generation: string, count: number) {
    this.#seed = generation;
    this.count = count;
  }

  static sizedFor(generation: string, elements: number, bytes: number): Buckets {
    const wanted = Math.ceil(Math.max(elements / CHUNK_ELEMENTS, bytes / CHUNK_BYTES));
    return new Buckets(generation, Math.min(wanted, elements));
  }

  of(name: string): number {
    return this.count === 1 ? 0 : parseInt(hash('sha256', this.#seed + name).slice(0, 7), 16) % this.count;
  }

  sets(members: Iterable<string>, slicer: TimeSlicer): Promise<Chunk[]> {
    return this.#fill('SADD', [PLACEHOLDER], slicer, members, (member, all) => all[this.of(member)]!.push(member));
  }

  hashes(fields: Iterable<readonly [string, Argument]>, slicer: TimeSlicer): Promise<Chunk[]> {
    return this.#fill('HSET', [PLACEHOLDER, ''], slicer, fields, (field, all) =>
      all[this.of(field[0])]!.push(...field),
    );
  }

  /** Asks each name's bucket about it, in bounded commands. The replies are in the order of the names. */
  async ask<R>(names: readonly string[], send: (bucket: number, names: string[]) => Promise<R[]>): Promise<R[]> {
    if (names.length === 1) return send(this.of(names[0]!), [names[0]!]);
    const places = new Map<number, number[]>();
    await new TimeSlicer().each(names.keys(), (at) => {
      const bucket = this.of(names[at]!);
      if (!places.get(bucket)?.push(at)) places.set(bucket, [at]);
    });
    const batches = [...places].flatMap(([bucket, all]) =>
      batchesOf(all, CHUNK_ELEMENTS).map((batch) => ({ bucket, batch })),
    );
    const replies = new Array<R>(names.length);
    await inBatches(batches, async ({ bucket, batch }) => {
      const asked = batch.map((at) => names[at]!);
      (await send(bucket, asked)).forEach((reply, at) => (replies[batch[at]!] = reply));
    });
    return replies;
  }

  async #fill<T>(
    command: Chunk['command'],
    placeholder: string[],
    slicer: TimeSlicer,
    elements: Iterable<T>,
    place: (element: T, buckets: Argument[][]) => unknown,
  ): Promise<Chunk[]> {
    const buckets = range(0, this.count).map((): Argument[] => []);
    await slicer.each(elements, (element) => place(element, buckets));
    return buckets.map((args) => ({ command, args: args.length > 0 ? args : placeholder }));
  }
}

/** Sends a few commands at a time: a long queue would delay other callers and run past `redisTimeout`. */
export async function inBatches<T, R>(
  items: readonly T[],
  send: (item: T, at: number) => Promise<R>,
  width = COMMANDS_IN_FLIGHT,
): Promise<R[]> {
  if (items.length === 1) return [await send(items[0]!, 0)];
  const replies: R[] = [];
  for (let from = 0; from < items.length; from += width) {
    replies.push(...(await Promise.all(items.slice(from, from + width).map((item, at) => send(item, from + at)))));
  }
  return replies;
}

/** `Array.flat` is too slow for a million elements. */
export function joined<T>(lists: readonly T[][]): T[] {
  return lists.length === 1 ? lists[0]! : ([] as T[]).concat(...lists);
}
