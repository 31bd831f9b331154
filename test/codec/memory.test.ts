import { expect, it } from '@jest/globals';
import { execFileSync } from 'node:child_process';
import { fileURLToPath } from 'node:url';

it('declares about as much memory as a snapshot retains', () => {
  const script = fileURLToPath(new URL('retained-memory.ts', import.meta.url));
  // With V8's background threads, the heap's size differs by megabytes from run to run.
  const flags = ['--expose-gc', '--single-threaded', '--import', 'tsx'];
  const output = execFileSync(process.execPath, [...flags, script], { encoding: 'utf8' });
  const shapes = Object.entries<number[]>(JSON.parse(output));
  expect(shapes).toHaveLength(9);
  expect(shapes.filter(([, ratios]) => ratios.some((ratio) => ratio > 1.4 || ratio < 0.25))).toEqual([]);
});
