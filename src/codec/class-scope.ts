import { CachewallError, quote } from '../common/errors.js';
import { type ClassOption, type ClassRegistry, identityOf, naturalType } from './class-registry.js';
import type { ClassKind } from './kinds.js';
import { BUILT_IN_TYPES, type ObjectType } from './object-types.js';
import { Refusal } from './refusal.js';
import type { TypeLabel } from './signature.js';

const NAME_IT = 'List it in `classes` as { name, class }, under a name of its own';

/** Stored bytes hold a class that this process has not met. They are sound: treat the entry as a miss. */
export class UnknownClassError extends Error {
  override readonly name = 'UnknownClassError';

  constructor(readonly className: string) {
    super(`The stored value holds a ${quote(className)}, which this process has not met. List it in \`classes\``);
  }
}

/**
 * The classes of one codec. What it learns from values stays here: another cache may hold another class of the same
 * name, and the wrong prototype would undo `@Exclude()`.
 */
export class ClassScope {
  readonly #registry: ClassRegistry;
  readonly #byIdentity = new Map<object, ObjectType>();
  readonly #declared = new Map<string, ObjectType>();
  readonly #learned = new Map<string, ObjectType>();
  /** Names of learned classes that stored bytes cannot tell from another class. */
  readonly #twins = new Set<string>();

  constructor(registry: ClassRegistry, options: readonly ClassOption[]) {
    this.#registry = registry;
    for (const option of options) {
      const type = registry.declare(option);
      const identity = identityOf(typeof option === 'function' ? option : option.class);
      const [name] = type.label;
      if (this.#declared.has(name) && this.#declared.get(name) !== this.#byIdentity.get(identity)) {
        throw new CachewallError('INVALID_OPTION', `Option "classes" has two classes named ${quote(name)}. ${NAME_IT}`);
      }
      this.#declared.set(name, type);
      this.#byIdentity.set(identity, type);
    }
  }

  /** When this changes, a label that resolved before may no longer. */
  get twinCount(): number {
    return this.#twins.size;
  }

  /** The type of a class that was declared or met before. */
  known(identity: object): ObjectType | undefined {
    return this.#byIdentity.get(identity);
  }

  learn(kind: ClassKind, instance: object): ObjectType {
    const { constructor } = kind.is === 'Decimal' ? instance : (Object.getPrototypeOf(instance) as object);
    const identity = identityOf(constructor);
    const known = this.known(identity);
    if (known) return known;
    const { name, fingerprint } = kind;
    if (name === '') throw new Refusal('is of a class without a name', NAME_IT);
    if (this.#learned.get(name)?.label[1] === fingerprint) this.#twins.add(name);
    if (this.#declared.has(name) || this.#learned.has(name)) {
      throw new Refusal(`is of a second class named ${quote(name)}`, NAME_IT);
    }
    const type = naturalType(kind, constructor);
    this.#learned.set(name, type);
    this.#byIdentity.set(identity, type);
    return type;
  }

  /** A declared class is trusted by name, so that it outlives a deploy. Any other must have the same source too. */
  resolve(label: TypeLabel): ObjectType {
    const [name, fingerprint] = label;
    const type = fingerprint === null ? BUILT_IN_TYPES.get(name) : (this.#declared.get(name) ?? this.#met(label));
    if (!type) throw new UnknownClassError(name);
    return type;
  }

  #met(label: TypeLabel): ObjectType | undefined {
    const type = this.#learned.get(label[0]) ?? this.#registry.find(label);
    return type?.label[1] === label[1] && !this.#twins.has(label[0]) ? type : undefined;
  }
}
