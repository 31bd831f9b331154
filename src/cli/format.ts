import type { KeySize, Totals } from '../ops/index.js';

const BYTE_UNITS = ['B', 'KiB', 'MiB', 'GiB', 'TiB'];

export function formatBytes(bytes: number | null): string {
  if (bytes === null) return 'unknown';
  const power = Math.min(Math.floor(Math.log2(bytes || 1) / 10), BYTE_UNITS.length - 1);
  return `${(bytes / 1024 ** power).toFixed(power && 1)} ${BYTE_UNITS[power]}`;
}

export function formatCount(count: number, noun?: string): string {
  return count.toLocaleString('en-US') + (noun ? ` ${noun}${count === 1 ? '' : 's'}` : '');
}

export function formatTotals({ keys, bytes, elements }: Totals): string {
  return `${formatCount(keys, 'key')}, ${formatBytes(bytes)}, ${formatCount(elements, 'element')}`;
}

export function keyTable(title: string, keys: KeySize[], withNode = false): string | false {
  const rows = keys.map(({ bytes, elements, type, node = '', key }) => [
    formatBytes(bytes),
    formatCount(elements),
    type,
    ...(withNode ? [node] : []),
    key || '(the empty name)',
  ]);
  return table(title, ['SIZE', 'ELEMENTS', 'TYPE', ...(withNode ? ['NODE'] : []), 'KEY'], rows);
}

export function totalsTable(title: string, heading: string, totals: [string, Totals][]): string | false {
  const rows = totals.map(([name, { bytes, elements, keys }]) => [
    formatBytes(bytes),
    formatCount(elements),
    formatCount(keys),
    name,
  ]);
  return table(title, ['SIZE', 'ELEMENTS', 'KEYS', heading], rows);
}

// The name comes last and unpadded, so that it can have any width and be copied whole.
export function table(title: string, headings: string[], rows: string[][]): string | false {
  const lines = [headings, ...rows];
  const widths = headings.slice(0, -1).map((_, column) => Math.max(...lines.map((line) => line[column]!.length)));
  const padded = lines.map((line) => line.map((cell, column) => cell.padStart(widths[column] ?? 0)).join('  '));
  return rows.length > 0 && [title, ...padded].join('\n  ');
}
