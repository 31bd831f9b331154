/** Short texts are views of a string of at most this many bytes, which is all that keeping one of them retains. */
const WINDOW_BYTES = 8192;

/** Reads short texts that lie end to end. */
export class TextRun {
  readonly #bytes: Buffer;
  readonly #end: number;
  readonly #width: 1 | 2;
  #start: number;
  #window = '';
  #at = 0;

  constructor(bytes: Buffer, start: number, end: number, width: 1 | 2) {
    this.#bytes = bytes;
    this.#start = start;
    this.#end = end;
    this.#width = width;
  }

  get isUsedUp(): boolean {
    return this.#start + this.#at * this.#width === this.#end;
  }

  take(length: number): string {
    if (this.#at + length > this.#window.length) this.#advance(length);
    return this.#window.substring(this.#at, (this.#at += length));
  }

  #advance(length: number): void {
    this.#start += this.#at * this.#width;
    this.#at = 0;
    const end = Math.min(this.#start + WINDOW_BYTES, this.#end);
    this.#window = this.#bytes.toString(this.#width === 1 ? 'latin1' : 'utf16le', this.#start, end);
    if (length > this.#window.length) throw new RangeError('a text is cut short');
  }
}
