import { type ClassOption, ClassRegistry } from '../../src/codec/class-registry.js';
import { ValueCodec } from '../../src/codec/value-codec.js';

/** A codec as a newly started process would have it. */
export function newCodec(classes: ClassOption[] = [], immutable = false, registry = new ClassRegistry()) {
  return new ValueCodec<any>(registry, { classes, immutable });
}

export function bytesOf(value: unknown, codec = newCodec()) {
  return codec.encode(codec.capture(value));
}

/** The value as each tier gives it, before and after its shapes are compiled. */
export function copiesOf(value: unknown, codec = newCodec(), warmUps = 120): any[] {
  const snapshot = codec.capture(value);
  const bytes = codec.encode(snapshot);
  const fromEachTier = () => {
    const restored = codec.restore(bytes);
    return [snapshot.read(), codec.decode(bytes), restored.read(), restored.read()];
  };
  const cold = fromEachTier();
  for (let use = 0; use < warmUps; use++) codec.decode(bytes);
  return [...cold, ...fromEachTier()];
}

export function failureOf(work: () => unknown): any {
  try {
    work();
  } catch (error) {
    return error;
  }
  throw new Error('Nothing was thrown');
}

export function nested(depth: number) {
  let value: unknown = 1;
  for (let level = 0; level < depth; level++) value = level % 2 ? [value] : { value };
  return value;
}
