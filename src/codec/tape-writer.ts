import { Binary } from './binary.js';
import { ByteSink } from './byte-sink.js';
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

/** Enough for the tokens of any one item, without contents of variable length. */
const TOKEN_ROOM = 32;

/** Turns tapes into bytes. It runs none of the user's code, so one writer can serve every call. */
export class TapeWriter {
  readonly #tokens = new ByteSink();
  readonly #narrow = new ByteSink();
  #wide = '';

  write(tape: Tape): Buffer {
    const tokens = this.#tokens;
    const definitions = new Map<Step, number>();
    try {
      tokens.length = HEADER_BYTES;
      for (const item of tape) {
        tokens.reserve(TOKEN_ROOM);
        if (typeof item === 'string') this.#text(item);
        else if (typeof item === 'number') this.#number(item);
        else this.#other(item, definitions);
      }
      return this.#assemble(tape.length);
    } finally {
      tokens.reset();
      this.#narrow.reset();
      this.#wide = '';
    }
  }

  #assemble(items: number): Buffer {
    const tokens = this.#tokens;
    const tokensEnd = tokens.length;
    tokens.length = 0;
    this.#tagged(VERSION, items);
    tokens.int32(tokensEnd - HEADER_BYTES);
    tokens.int32(this.#narrow.length);
    tokens.length = tokensEnd;
    const bytes = Buffer.allocUnsafe(tokensEnd + this.#narrow.length + 2 * this.#wide.length);
    const narrowEnd = this.#narrow.copyTo(bytes, tokens.copyTo(bytes, 0));
    if (this.#wide) bytes.write(this.#wide, narrowEnd, 'utf16le');
    return bytes;
  }

  #other(item: Exclude<Item, string | number>, definitions: Map<Step, number>): void {
    const tokens = this.#tokens;
    if (typeof item === 'bigint') {
      tokens.byte(Token.BigInt);
      this.#text(item < 0n ? item.toString(16) : `+${item.toString(16)}`);
    } else if (item instanceof Anchor) {
      this.#tagged(Token.Anchor, item.id);
      this.#other(item.step, definitions);
    } else if (item instanceof Binary) {
      tokens.byte(Token.Binary);
      this.#tagged(item.type, item.bytes.length);
      tokens.bytes(item.bytes);
    } else if (typeof item === 'object' && item !== null && 'signature' in item) {
      this.#definition(item as Definition, definitions);
    } else {
      tokens.byte(Token.Constant + CONSTANTS.indexOf(item));
    }
  }

  #number(value: number): void {
    const tokens = this.#tokens;
    if ((value | 0) !== value || Object.is(value, -0)) {
      tokens.byte(Token.Float64);
      tokens.length = tokens.buffer.writeDoubleLE(value, tokens.length);
    } else if (value >= 0 && value < SMALL_INTEGERS) tokens.byte(Token.Integer + value);
    else this.#tagged(Token.Int32, value);
  }

  #text(text: string): void {
    const { length } = text;
    if (length > LONGEST_SHORT_TEXT) {
      const wide = isWide(text);
      this.#tagged(wide ? Token.LongWideText : Token.LongNarrowText, wide ? 2 * length : length);
      return this.#tokens.text(text, wide ? 'utf16le' : 'latin1');
    }
    if (!this.#narrow.narrowText(text)) {
      this.#tokens.byte(Token.ShortWideText);
      this.#wide += text;
    }
    this.#tokens.byte(length);
  }

  #definition(definition: Definition, definitions: Map<Step, number>): void {
    const place = definitions.get(definition);
    if (place === undefined) {
      definitions.set(definition, definitions.size);
      this.#tokens.byte(Token.NewDefinition);
      this.#tokens.bytes(definition.signature.bytes);
    } else if (place < NEAR_DEFINITIONS) this.#tokens.byte(Token.NearDefinition + place);
    else this.#tagged(Token.FarDefinition, place);
  }

  #tagged(tag: number, operand: number): void {
    this.#tokens.byte(tag);
    this.#tokens.int32(operand);
  }
}
