import * as v from 'valibot';
import { CachewallError, quote } from '../common/errors.js';
import { callback, nameSchema } from '../common/options.js';
import { type ClassKind, kindOf } from './kinds.js';
import { type AnyClass, type Conversion, ConvertedType, type ObjectType, RecordType } from './object-types.js';

/** A class with the name to store it under and, if its properties do not say everything, a conversion to data. */
export interface NamedClass {
  name: string;
  class: AnyClass;
  /* eslint-disable @typescript-eslint/no-explicit-any -- so that `(url) => url.href` needs no annotation */
  encode?: (instance: any) => unknown;
  decode?: (data: any) => unknown;
  /* eslint-enable @typescript-eslint/no-explicit-any */
  /** Promises that nobody changes what `decode` gives, so that an `immutable` cache may share it. */
  immutable?: boolean;
}

export type ClassOption = AnyClass | NamedClass;

const classSchema = v.custom<AnyClass>(
  (given) => typeof given === 'function' && typeof given.prototype === 'object' && given.prototype !== null,
  'must be a class',
);

const namedClassSchema = v.pipe(
  v.strictObject({
    name: nameSchema,
    class: classSchema,
    encode: v.optional(callback<Conversion['encode']>()),
    decode: v.optional(callback<Conversion['decode']>()),
    immutable: v.optional(v.boolean()),
  }),
  v.check(({ encode, decode }) => !encode === !decode, 'must have both `encode` and `decode`, or neither'),
);

export const classOptionSchema: v.GenericSchema<ClassOption, ClassOption> = v.lazy((given) =>
  typeof given === 'object' && given !== null ? namedClassSchema : classSchema,
);

/** What tells a class from all others. Every `Decimal.clone()` shares one prototype, so there it is the constructor. */
export function identityOf(type: AnyClass): object {
  return kindOf(type.prototype as object).is === 'Decimal' ? type : (type.prototype as object);
}

/** The text of a Decimal or ObjectId, from which its constructor makes an equal one. */
export function textOf(kind: ClassKind, instance: unknown): string {
  // Decimal's toString drops the sign of zero.
  return kind.is === 'Decimal' ? (instance as { valueOf(): string }).valueOf() : String(instance);
}

/** How to store a class that has no conversion of the user's. */
export function naturalType(kind: ClassKind, type: AnyClass, name = kind.name): ObjectType {
  const label = [name, kind.fingerprint] as const;
  if (kind.is === 'instance') return new RecordType(label, type.prototype as object, kind.extendsError);
  return new ConvertedType(label, type, {
    encode: (instance) => textOf(kind, instance),
    decode: (text) => new (type as new (text: string) => unknown)(String(text)),
  });
}

/** The classes declared anywhere on one wall. Each of its codecs can read them. */
export class ClassRegistry {
  // Null where declarations disagree.
  readonly #byLabel = new Map<string, { identity: object; type: ObjectType } | null>();

  declare(option: ClassOption): ObjectType {
    const named: Partial<NamedClass> & { class: AnyClass } = typeof option === 'function' ? { class: option } : option;
    const { name, encode, decode, immutable } = named;
    // A conversion is the choice of one cache, and is not lent to others.
    if (encode && decode) return new ConvertedType([name!, ''], named.class, { encode, decode, immutable });
    const kind = kindOf(named.class.prototype as object);
    if (!('fingerprint' in kind) || (name ?? kind.name) === '') {
      const problem =
        kind.is === 'refused' ? `An instance ${kind.problem}. ${kind.fix}` : 'It is built in or has no name';
      throw new CachewallError('INVALID_OPTION', `Option "classes" cannot take ${quote(named.class.name)}. ${problem}`);
    }
    const type = naturalType(kind, named.class, name);
    const identity = identityOf(named.class);
    const label = JSON.stringify(type.label);
    const agrees = !this.#byLabel.has(label) || this.#byLabel.get(label)?.identity === identity;
    this.#byLabel.set(label, agrees ? { identity, type } : null);
    return type;
  }

  /** The one declared class of exactly this name and source. */
  find(label: ObjectType['label']): ObjectType | undefined {
    return this.#byLabel.get(JSON.stringify(label))?.type;
  }
}
