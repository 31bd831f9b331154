/** A prototype like the class's own whose mutators throw: `Object.freeze` does not reach what these classes hold. */
function withoutMutators(type: { name: string; prototype: object }, mutators: RegExp): object {
  const refuse = (): never => {
    throw new TypeError(`This ${type.name} belongs to an immutable cached value. Copy it before changing it`);
  };
  const names = Object.getOwnPropertyNames(type.prototype).filter((name) => mutators.test(name));
  const overrides = Object.fromEntries(names.map((name) => [name, { value: refuse }]));
  return Object.freeze(Object.create(type.prototype, overrides) as object);
}

export const LOCKED_DATE = withoutMutators(Date, /^set/);
export const LOCKED_MAP = withoutMutators(Map, /^(set|delete|clear|getOrInsert.*)$/);
export const LOCKED_SET = withoutMutators(Set, /^(add|delete|clear)$/);
