import { messageOf } from '../common/errors.js';
import { drain, isSmall } from './drain.js';
import { type HidingPlaces, isHidden } from './hiding-place.js';
import { measure } from './measure.js';
import type { Pace } from './pace.js';
import { type Server, unlessForbidden } from './server.js';

export type DeleteMethod = 'unlink' | 'incremental';

/** Removes keys so that each vanishes at once for its readers, and Redis never frees a large one in its main thread. */
export class Remover {
  /** Turns to `incremental` when UNLINK proves to be forbidden. */
  method: DeleteMethod;
  deleted = 0;
  readonly #server: Server;
  readonly #places: HidingPlaces;
  readonly #pace: Pace;

  constructor(server: Server, places: HidingPlaces, method: DeleteMethod, pace: Pace) {
    this.#server = server;
    this.#places = places;
    this.method = method;
    this.#pace = pace;
  }

  async remove(names: Buffer[]): Promise<void> {
    const left = this.method === 'unlink' ? await this.#unlink(names) : names;
    if (left.length === 0) return;
    this.method = 'incremental';
    const keys = await measure(this.#server, left);
    const small = keys.filter((key) => isSmall(key, this.#pace));
    this.#count(await Promise.all(small.map(({ name }) => this.#server.send<number>('del', name))));
    for (const { name } of keys.filter((key) => !isSmall(key, this.#pace))) {
      await (isHidden(name) ? this.#drain(name) : this.#hideAndDrain(name));
    }
  }

  /** Gives the names for which UNLINK was refused. */
  async #unlink(names: Buffer[]): Promise<Buffer[]> {
    const replies = await Promise.all(names.map((name) => unlessForbidden(this.#server.send<number>('unlink', name))));
    this.#count(replies);
    return names.filter((_, index) => replies[index] === undefined);
  }

  async #hideAndDrain(name: Buffer): Promise<void> {
    const place = this.#places.of(name);
    try {
      // RENAME would free, in one blocking step, whatever an interrupted run left in that place.
      while ((await this.#server.send<number>('renamenx', name, place)) === 0) await this.#drain(place);
    } catch (error) {
      if (messageOf(error).includes('no such key')) return;
      throw error;
    }
    await this.#drain(place);
  }

  async #drain(place: Buffer): Promise<void> {
    for (const key of await measure(this.#server, [place])) {
      await drain(this.#server, key, this.#pace);
      this.deleted++;
    }
  }

  #count(replies: (number | undefined)[]): void {
    for (const removed of replies) this.deleted += removed ?? 0;
  }
}
