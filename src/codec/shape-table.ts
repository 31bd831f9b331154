import { LRUCache } from 'lru-cache';
import * as v from 'valibot';
import { type ClassScope, UnknownClassError } from './class-scope.js';
import { ConvertedType, type Definition, type RecordType } from './object-types.js';
import { type CodeBudget, Shape } from './shape.js';
import { detached } from './text.js';

const TABLE_BYTES = 512 * 1024;
const MAX_COMPILED = 256;
const MAX_ALIKE = 8;

const signatureSchema = v.tuple([
  v.tuple([v.string(), v.nullable(v.string())]),
  v.nullish(v.array(v.string())),
  v.optional(v.array(v.string())),
]);

interface Stored {
  signature: string;
  definition: Definition;
}

/** The shapes that one codec has used lately. It is only a cache: tapes and stored bytes carry their own shapes. */
export class ShapeTable implements CodeBudget {
  readonly #classes: ClassScope;
  readonly #byKeys = new LRUCache<number, Shape[]>({
    maxSize: TABLE_BYTES,
    sizeCalculation: (alike) => alike.reduce((sum, shape) => sum + shape.bytes, 0),
  });
  readonly #byHint = new LRUCache<number, Stored>({
    maxSize: TABLE_BYTES,
    sizeCalculation: ({ signature }) => 300 + 8 * signature.length,
  });
  readonly #compiled = new Set<Shape>();

  constructor(classes: ClassScope) {
    this.#classes = classes;
  }

  shapeOf(type: RecordType, keys: readonly string[] | null, hidden?: readonly string[]): Shape {
    const sample = keys ? sampleOf(keys) : 0;
    const alike = this.#byKeys.get(sample) ?? [];
    for (const shape of alike) {
      if (shape.type === type && same(shape.keys, keys) && same(shape.hidden && [...shape.hidden], hidden))
        return shape;
    }
    const shape = new Shape(type, keys, hidden ? new Set(hidden) : null, this);
    this.#byKeys.set(sample, [shape, ...alike.slice(0, MAX_ALIKE - 1)]);
    return shape;
  }

  /** What a stored signature means here. The hint, a hash stored beside it, spares hashing it on each read. */
  resolve(hint: number, signature: string): Definition {
    const known = this.#byHint.get(hint);
    if (known?.signature === signature && !this.#classes.hasTwins) return known.definition;
    const [label, keys, hidden] = v.parse(signatureSchema, JSON.parse(signature));
    const type = this.#classes.resolve(label);
    // The writer may have declared the class in another way.
    if (type instanceof ConvertedType !== (keys === undefined)) throw new UnknownClassError(label[0]);
    const definition = type instanceof ConvertedType ? type : this.shapeOf(type, keys ?? null, hidden);
    this.#byHint.set(hint, { signature: detached(signature), definition });
    return definition;
  }

  admit(shape: Shape): void {
    if (this.#compiled.add(shape).size <= MAX_COMPILED) return;
    const [oldest] = this.#compiled;
    this.#compiled.delete(oldest!);
    oldest!.dropCode();
  }
}

/** A hash of a few characters of each key. */
function sampleOf(keys: readonly string[]): number {
  let hash = keys.length;
  for (const key of keys) {
    const { length } = key;
    if (length === 0) continue;
    const sample = length ^ (key.charCodeAt(0) << 6) ^ (key.charCodeAt(length >> 1) << 13);
    hash = Math.imul(hash ^ sample ^ (key.charCodeAt(length - 1) << 20), 0x01000193) ^ (hash >>> 15);
  }
  return hash >> 1;
}

function same(a: readonly string[] | null, b: readonly string[] | null | undefined): boolean {
  if (!a || !b) return !a && !b;
  if (a.length !== b.length) return false;
  for (let index = 0; index < a.length; index++) if (a[index] !== b[index]) return false;
  return true;
}
