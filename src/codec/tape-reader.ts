import { Binary } from './binary.js';
import { CONSTANTS, HEADER_BYTES, Token, VERSION } from './format.js';
import type { ShapeTable } from './shape-table.js';
import { Anchor, type Item, type Step, type Tape } from './tape.js';

/** Short texts are views of a string of at most this many bytes, which is all that keeping one of them retains. */
const WINDOW_BYTES = 8192;

/** Short texts that lie end to end. */
class TextRun {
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

/** Turns bytes back into a tape that shares no memory with them. Throws if they are not well formed. */
export class TapeReader {
  readonly #bytes: Buffer;
  readonly #shapes: ShapeTable;
  readonly #definitions: Step[] = [];
  readonly #length: number;
  readonly #tokensEnd: number;
  readonly #narrow: TextRun;
  readonly #wide: TextRun;
  #at = 1;

  constructor(bytes: Buffer, shapes: ShapeTable) {
    if (bytes[0] !== VERSION) throw new RangeError('its format is not known');
    this.#bytes = bytes;
    this.#shapes = shapes;
    this.#length = this.#uint32();
    const tokenBytes = this.#uint32();
    this.#tokensEnd = HEADER_BYTES + tokenBytes;
    const narrowEnd = this.#tokensEnd + this.#uint32();
    if (this.#length > tokenBytes || narrowEnd > bytes.length) throw new RangeError('it is cut short');
    this.#narrow = new TextRun(bytes, this.#tokensEnd, narrowEnd, 1);
    this.#wide = new TextRun(bytes, narrowEnd, bytes.length, 2);
  }

  read(): Tape {
    const tape = new Array<Item>(this.#length);
    for (let index = 0; index < tape.length; index++) {
      const token = this.#byte();
      if (token < Token.Integer) tape[index] = this.#narrow.take(token);
      else if (token < Token.Constant) tape[index] = token - Token.Integer;
      else tape[index] = this.#item(token);
    }
    if (this.#at !== this.#tokensEnd || !this.#narrow.isUsedUp || !this.#wide.isUsedUp) {
      throw new RangeError('its parts do not add up');
    }
    return tape;
  }

  #item(token: number): Item {
    if (token < Token.NearDefinition) return member(CONSTANTS, token - Token.Constant);
    if (token < Token.FarDefinition) return member(this.#definitions, token - Token.NearDefinition);
    if (token === Token.Int32) return this.#int32();
    if (token === Token.Float64) return this.#bytes.readDoubleLE((this.#at += 8) - 8);
    return this.#rareItem(token);
  }

  #rareItem(token: number): Item {
    switch (token) {
      case Token.NewDefinition: {
        const definition = this.#shapes.resolve(this.#int32(), this.#text(this.#byte()));
        this.#definitions.push(definition);
        return definition;
      }
      case Token.FarDefinition:
        return member(this.#definitions, this.#uint32());
      case Token.BigInt: {
        const text = this.#text(this.#byte());
        const size = BigInt(`0x${text.slice(1)}`);
        return text.startsWith('-') ? -size : size;
      }
      case Token.Binary:
        return new Binary(this.#byte(), this.#bytes.subarray(this.#skipContents(), this.#at));
      case Token.Anchor: {
        const id = this.#int32();
        const step = this.#item(this.#byte());
        if (typeof step !== 'object' || step === null) throw new TypeError('an anchor holds no object');
        return new Anchor(id, step);
      }
      default:
        return this.#text(token);
    }
  }

  #text(token: number): string {
    if (token < Token.Integer) return this.#narrow.take(token);
    if (token === Token.ShortWideText) return this.#wide.take(this.#byte());
    if (token !== Token.LongNarrowText && token !== Token.LongWideText) throw new RangeError('a token is not known');
    return this.#bytes.toString(token === Token.LongWideText ? 'utf16le' : 'latin1', this.#skipContents(), this.#at);
  }

  /** Passes a length and that many bytes, and gives their start. */
  #skipContents(): number {
    const size = this.#uint32();
    if ((this.#at += size) > this.#tokensEnd) throw new RangeError('it is cut short');
    return this.#at - size;
  }

  #uint32(): number {
    return this.#int32() >>> 0;
  }

  #int32(): number {
    return this.#byte() | (this.#byte() << 8) | (this.#byte() << 16) | (this.#byte() << 24);
  }

  #byte(): number {
    const byte = this.#bytes[this.#at++];
    if (byte === undefined) throw new RangeError('it is cut short');
    return byte;
  }
}

function member(list: readonly Item[], index: number): Item {
  if (index < 0 || index >= list.length) throw new RangeError('a token is not known');
  return list[index];
}
