import { expect, it } from '@jest/globals';
import { execFileSync } from 'node:child_process';
import { fileURLToPath } from 'node:url';

it('declares about as much memory as a snapshot retains', () => {
  const script = fileURLToPath(new URL('retained-memory.ts', import.meta.url));
  const output = execFileSync(process.execPath, ['--expose-gc', '--import', 'tsx', script], { encoding: 'utf8' });
  const shapes = Object.entries<number[]>(JSON.parse(output));
  expect(shapes).toHaveLength(9);
  expect(shapes.filter(([, ratios]) => ratios.some((ratio) => ratio > 1.4 || ratio < 0.25))).toEqual([]);
});
