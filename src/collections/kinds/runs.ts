import { PART_BYTES } from './kind.js';

/** Where one part's share of a range is. Both ends are included, as Redis takes them. */
export type Span = readonly [part: number, first: number, last: number];

/** Cuts a sequence into bounded runs, one for each part. */
export function cutIntoRuns<T>(items: readonly T[], longest: number, bytesOf: (item: T) => number): T[][] {
  const runs: T[][] = [];
  let bytes = Infinity;
  for (const item of items) {
    const size = bytesOf(item);
    if ((bytes += size) > PART_BYTES || runs.at(-1)!.length === longest) {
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
  for (let part = firstWhere(ends, (end) => end > from); part < ends.length && from < to; part++) {
    const start = ends[part - 1] ?? 0;
    spans.push([part, from - start, Math.min(to, ends[part]!) - start - 1]);
    from = ends[part]!;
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
