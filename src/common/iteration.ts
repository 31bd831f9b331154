export type Stream<T> = Iterable<T> | AsyncIterable<T>;

/** False for a string, which is iterable only by its characters. */
export function isStream(value: unknown): value is Stream<unknown> {
  return typeof value === 'object' && value !== null && (Symbol.iterator in value || Symbol.asyncIterator in value);
}

/** Rests whenever `step` gives true. A plain iterable is spared the promise that `for await` makes for each item. */
export async function stepThrough<T>(
  items: Stream<T>,
  step: (item: T) => boolean,
  rest: () => Promise<unknown>,
): Promise<void> {
  if (Symbol.asyncIterator in items) {
    for await (const item of items) if (step(item)) await rest();
  } else {
    for (const item of items) if (step(item)) await rest();
  }
}
