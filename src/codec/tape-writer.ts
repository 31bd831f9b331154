import { Binary } from './binary.js';
import {
  CONSTANTS,
  HEADER_BYTES,
  LONGEST_SHORT_TEXT,
  NEAR_DEFINITIONS,
  SMALL_INTEGERS,
  Token,
  VERSION,
} from './format.js';
import type { Definition } from './object-types.js';
import { Anchor, type Item, type Step, type Tape } from './tape.js';
import { isWide } from './text.js';

/** Enough for any token but the contents of a long text or a binary value. */
const TOKEN_ROOM = 32;

/** Turns one tape into bytes. */
export class TapeWriter {
  readonly #definitions = new Map<Step, number>();
  /** Long contents, each with the place among the tokens where it goes. They are copied once, into the result. */
  readonly #inserts: { at: number; content: string | Uint8Array; encoding: BufferEncoding }[] = [];
  #insertedBytes = 0;
  #tokens: Buffer = Buffer.allocUnsafe(256);
  #at = 0;
  #narrow = '';
  #wide = '';

  write(tape: Tape): Buffer {
    for (const item of tape) {
      if (this.#at + TOKEN_ROOM > this.#tokens.length) this.#grow();
      this.#item(item);
    }
    const tokenBytes = this.#at + this.#insertedBytes;
    const bytes = Buffer.allocUnsafe(HEADER_BYTES + tokenBytes + this.#narrow.length + 2 * this.#wide.length);
    bytes[0] = VERSION;
    bytes.writeUInt32LE(tape.length, 1);
    bytes.writeUInt32LE(tokenBytes, 5);
    bytes.writeUInt32LE(this.#narrow.length, 9);
    let end = HEADER_BYTES;
    let copied = 0;
    for (const { at, content, encoding } of this.#inserts) {
      end += this.#tokens.copy(bytes, end, copied, (copied = at));
      if (typeof content !== 'string') bytes.set(content, end);
      end += typeof content === 'string' ? bytes.write(content, end, encoding) : content.length;
    }
    end += this.#tokens.copy(bytes, end, copied, this.#at);
    if (this.#narrow) end += bytes.write(this.#narrow, end, 'latin1');
    if (this.#wide) bytes.write(this.#wide, end, 'utf16le');
    return bytes;
  }

  #item(item: Item): void {
    if (typeof item === 'string') return this.#text(item);
    if (typeof item === 'number') return this.#number(item);
    if (typeof item === 'bigint') {
      this.#byte(Token.BigInt);
      return this.#text(item < 0n ? item.toString(16) : `+${item.toString(16)}`);
    }
    const constant = CONSTANTS.indexOf(item);
    if (constant >= 0) return this.#byte(Token.Constant + constant);
    if (item instanceof Anchor) {
      this.#tagged(Token.Anchor, item.id);
      this.#item(item.step);
    } else if (item instanceof Binary) {
      this.#byte(Token.Binary);
      this.#insert(item.type, item.bytes, item.bytes.length, 'binary');
    } else {
      this.#definition(item as Definition);
    }
  }

  #number(value: number): void {
    if ((value | 0) !== value || Object.is(value, -0)) {
      this.#byte(Token.Float64);
      this.#at = this.#tokens.writeDoubleLE(value, this.#at);
    } else if (value >= 0 && value < SMALL_INTEGERS) this.#byte(Token.Integer + value);
    else this.#tagged(Token.Int32, value);
  }

  #text(text: string): void {
    const { length } = text;
    const wide = isWide(text);
    if (length > LONGEST_SHORT_TEXT) {
      if (wide) this.#insert(Token.LongWideText, text, 2 * length, 'utf16le');
      else this.#insert(Token.LongNarrowText, text, length, 'latin1');
      return;
    }
    if (wide) {
      this.#byte(Token.ShortWideText);
      this.#wide += text;
    } else this.#narrow += text;
    this.#byte(length);
  }

  #definition(definition: Definition): void {
    const place = this.#definitions.get(definition);
    if (place === undefined) {
      this.#definitions.set(definition, this.#definitions.size);
      this.#tagged(Token.NewDefinition, definition.hint);
      this.#text(definition.signature);
    } else if (place < NEAR_DEFINITIONS) this.#byte(Token.NearDefinition + place);
    else this.#tagged(Token.FarDefinition, place);
  }

  #insert(tag: number, content: string | Uint8Array, size: number, encoding: BufferEncoding): void {
    this.#tagged(tag, size);
    this.#inserts.push({ at: this.#at, content, encoding });
    this.#insertedBytes += size;
  }

  #tagged(tag: number, operand: number): void {
    this.#byte(tag);
    for (let shift = 0; shift < 32; shift += 8) this.#byte(operand >> shift);
  }

  #byte(byte: number): void {
    this.#tokens[this.#at++] = byte;
  }

  #grow(): void {
    const larger = Buffer.allocUnsafe(4 * this.#tokens.length);
    larger.set(this.#tokens);
    this.#tokens = larger;
  }
}
