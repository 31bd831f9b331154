// Prints, for values of several shapes, the memory that snapshots really retain over what they declare.
import { randomUUID } from 'node:crypto';
import { bytesOf, newCodec } from './support.js';

const times = <T>(length: number, make: (n: number) => T) => Array.from({ length }, (_, n) => make(n));
const letters = () => randomUUID().replace(/\d/g, (digit) => 'ghijklmnop'[Number(digit)]!);

const shapes: Record<string, (n: number) => unknown> = {
  small: (n) => ({ id: n, name: `user ${n}` }),
  rows: (n) => times(10, (id) => ({ id, name: `a product named ${n}`, price: n + 0.5, tags: [`t${n}`] })),
  dates: (n) => times(10, () => new Date(1e12 + n)),
  wide: (n) => `${n}語`.repeat(200),
  cutFromLargeText: (n) => Buffer.alloc(20_000, `${n}`).toString().slice(0, 40),
  keyedByIds: (n) => Object.fromEntries(times(20, (id) => [`${id}${randomUUID()}`, n])),
  uniqueShapes: (n) => Object.fromEntries(times(10, () => [letters(), n])),
  map: (n) => new Map(times(20, (id) => [id, n])),
  binary: (n) => Buffer.alloc(200, n),
};

function used() {
  for (let pass = 0; pass < 3; pass++) gc!();
  const { heapUsed, arrayBuffers } = process.memoryUsage();
  return heapUsed + arrayBuffers;
}

function ratio(make: (n: number) => unknown, immutable: boolean, restored: boolean) {
  const codec = newCodec([], immutable);
  // The heap's size is exact only to a page or two, so it takes megabytes to measure.
  const count = Math.max(3000, Math.ceil(4e6 / newCodec([], immutable).capture(make(0)).heapBytes));
  const snapshots = times(count, (n) => {
    const snapshot = restored ? codec.restore(bytesOf(make(n), codec)) : codec.capture(make(n));
    snapshot.read();
    return snapshot;
  });
  const declared = snapshots.reduce((sum, snapshot) => sum + snapshot.heapBytes, 0);
  const held = used();
  snapshots.length = 0;
  return (held - used()) / declared;
}

const ratios = Object.entries(shapes).map(([name, make]) => [
  name,
  [ratio(make, false, false), ratio(make, false, true), ratio(make, true, false)],
]);
console.log(JSON.stringify(Object.fromEntries(ratios)));
