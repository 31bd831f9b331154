export const FORMAT = 1;

/**
 * What a collection's cache holds in place of its data. It is stored only once all of the data is, and neither ever
 * changes, so a collection appears all at once.
 */
export interface Manifest<Layout = unknown> {
  readonly format: number;
  /** Names the data of one load. */
  readonly generation: string;
  /** Without it, the data is only in the memory of the process that loaded it. */
  readonly inRedis?: { readonly parts: number; readonly layout: Layout };
}
