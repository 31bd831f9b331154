import { LRUCache } from 'lru-cache';
import { type ClassScope, UnknownClassError } from './class-scope.js';
import { ConvertedType, type Definition, type RecordType } from './object-types.js';
import { type CodeBudget, Shape } from './shape.js';
import { int32At, Signature } from './signature.js';

const TABLE_BYTES = 1024 * 1024;
const MAX_COMPILED = 256;
const MAX_ALIKE = 8;

interface Stored {
  signature: Signature;
  definition: Definition;
  twins: number;
}

/** The shapes that one codec has used lately. It is only a cache: tapes and stored bytes carry their own shapes. */
export class ShapeTable implements CodeBudget {
  readonly #classes: ClassScope;
  readonly #byKeys = new LRUCache<number, Shape[]>({
    maxSize: TABLE_BYTES,
    sizeCalculation: (alike) => alike.reduce((sum, shape) => sum + shape.bytes, 0),
  });
  readonly #bySignature = new LRUCache<number, Stored>({
    maxSize: TABLE_BYTES,
    sizeCalculation: ({ signature }) => 1000 + 20 * signature.bytes.length,
  });
  readonly #compiled = new Set<Shape>();

  constructor(classes: ClassScope) {
    this.#classes = classes;
  }

  shapeOf(type: RecordType, keys: readonly string[] | null, hidden?: readonly string[] | null): Shape {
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

  /** What the stored signature that starts at `at` means in this process. */
  resolve(bytes: Buffer, at: number): Definition {
    const known = this.#bySignature.peek(int32At(bytes, at));
    const isCurrent = known?.signature.isAt(bytes, at) && known.twins === this.#classes.twinCount;
    return isCurrent ? known!.definition : this.#parse(bytes, at);
  }

  admit(shape: Shape): void {
    if (this.#compiled.add(shape).size <= MAX_COMPILED) return;
    const [oldest] = this.#compiled;
    this.#compiled.delete(oldest!);
    oldest!.dropCode();
  }

  #parse(bytes: Buffer, at: number): Definition {
    const description = Signature.parse(bytes, at);
    const signature = new Signature(description);
    // Else one damaged entry would change how sound ones are read.
    if (!signature.isAt(bytes, at)) throw new RangeError('a signature does not match its hash');
    const [label, keys, hidden] = description;
    const type = this.#classes.resolve(label);
    // The writer may have declared the class in another way.
    if (type instanceof ConvertedType !== (keys === undefined)) throw new UnknownClassError(label[0]);
    const definition = type instanceof ConvertedType ? type : this.shapeOf(type, keys ?? null, hidden);
    this.#bySignature.set(int32At(bytes, at), { signature, definition, twins: this.#classes.twinCount });
    return definition;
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
