import type { Step } from './tape.js';

const VIEWS = [
  DataView,
  Int8Array,
  Uint8Array,
  Uint8ClampedArray,
  Int16Array,
  Uint16Array,
  Int32Array,
  Uint32Array,
  Float32Array,
  Float64Array,
  BigInt64Array,
  BigUint64Array,
] as readonly (new (buffer: ArrayBuffer) => object)[];

/** Stored bytes name a type by its place in this list. */
export const BINARY_TYPES: readonly string[] = ['Buffer', 'ArrayBuffer', ...VIEWS.map((view) => view.name)];

/** The bytes that a binary value shows, not copied. */
export function bytesOf(value: object): Buffer {
  return ArrayBuffer.isView(value)
    ? Buffer.from(value.buffer, value.byteOffset, value.byteLength)
    : Buffer.from(value as ArrayBuffer);
}

/** A Buffer, ArrayBuffer, DataView or typed array. */
export class Binary implements Step {
  readonly type: number;
  readonly bytes: Uint8Array<ArrayBuffer>;

  constructor(type: number, bytes: Uint8Array) {
    this.type = type;
    // Not a Buffer: a small one would keep Node's whole allocation pool alive.
    this.bytes = new Uint8Array(bytes);
  }

  build(): object {
    if (this.type === 0) return Buffer.from(this.bytes);
    const { buffer } = this.bytes.slice();
    return this.type === 1 ? buffer : new VIEWS[this.type - 2]!(buffer);
  }

  lock(): boolean {
    return false;
  }

  ownBytes(): number {
    return 300 + this.bytes.length;
  }
}
