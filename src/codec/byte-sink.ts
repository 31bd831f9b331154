const USUAL_BYTES = 4096;

/** Bytes in the making. The usual buffer serves call after call; a larger one is let go after its use. */
export class ByteSink {
  readonly #usual = Buffer.allocUnsafeSlow(USUAL_BYTES);
  buffer: Buffer = this.#usual;
  length = 0;

  /** Must come before the writes that it makes room for. */
  reserve(size: number): void {
    if (this.length + size <= this.buffer.length) return;
    const larger = Buffer.allocUnsafeSlow(Math.max(4 * this.buffer.length, this.length + size + USUAL_BYTES));
    this.buffer.copy(larger, 0, 0, this.length);
    this.buffer = larger;
  }

  byte(byte: number): void {
    this.buffer[this.length++] = byte;
  }

  int32(value: number): void {
    for (let shift = 0; shift < 32; shift += 8) this.byte(value >> shift);
  }

  bytes(bytes: Uint8Array): void {
    this.reserve(bytes.length);
    this.buffer.set(bytes, this.length);
    this.length += bytes.length;
  }

  text(text: string, encoding: 'latin1' | 'utf16le'): void {
    this.reserve(encoding === 'latin1' ? text.length : 2 * text.length);
    this.length += this.buffer.write(text, this.length, encoding);
  }

  /** Writes a short text as Latin-1, for less than a call to `text` costs. False if it does not fit that encoding. */
  narrowText(text: string): boolean {
    this.reserve(text.length);
    const { buffer, length } = this;
    let bits = 0;
    for (let index = 0; index < text.length; index++) bits |= buffer[length + index] = text.charCodeAt(index);
    if (bits <= 0xff) this.length += text.length;
    return bits <= 0xff;
  }

  /** Copies what was written, and gives the place after it. */
  copyTo(target: Buffer, at: number): number {
    return this.length === 0 ? at : at + this.buffer.copy(target, at, 0, this.length);
  }

  reset(): void {
    this.buffer = this.#usual;
    this.length = 0;
  }
}
