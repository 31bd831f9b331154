import { hiddenPattern, type HidingPlaces, isHidden } from './hiding-place.js';
import { type Pace, rest } from './pace.js';
import { type Page, scanKeys } from './scan.js';
import { type Server, unlessForbidden } from './server.js';

export interface Selection {
  /** Literal names. */
  keys?: readonly (string | Buffer)[];
  /** A Redis glob. */
  match?: string;
  /** Everything that interrupted runs left half drained. */
  resume?: boolean;
}

/** The selected keys, and what interrupted runs left of them, each once. */
export async function* selectedKeys(
  server: Server,
  places: HidingPlaces,
  { keys, match }: Selection,
  pace: Pace,
): AsyncGenerator<Page, void> {
  if (keys) return yield* namedKeys(server, places, keys, pace);
  if (match === undefined) return yield* scanKeys(server, hiddenPattern('*'), pace);
  yield* scanKeys(server, hiddenPattern(match), pace);
  // A pattern may match a hiding place by accident. If it matched the hidden key, that was given above.
  for await (const page of scanKeys(server, match, pace)) {
    yield { ...page, names: page.names.filter((name) => !isHidden(name)) };
  }
}

async function* namedKeys(
  server: Server,
  places: HidingPlaces,
  keys: readonly (string | Buffer)[],
  pace: Pace,
): AsyncGenerator<Page, void> {
  const names = [...new Map(keys.map((key) => Buffer.from(key)).map((name) => [name.toString('hex'), name])).values()];
  pace.signal?.throwIfAborted();
  while (names.length > 0) {
    const some = names.splice(0, pace.batch);
    const hidden = some.map((name) => places.of(name));
    // A user who is confined to some key patterns may not look there, and so has left nothing there.
    const exists = await Promise.all(hidden.map((place) => unlessForbidden(server.send<number>('exists', place))));
    yield { names: [...hidden.filter((_, index) => exists[index]), ...some] };
    if (names.length > 0) await rest(pace);
  }
}
