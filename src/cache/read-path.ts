import { now } from '../common/clock.js';
import { CachewallError, quote } from '../common/errors.js';
import { type Key, withoutTenant } from '../common/keys.js';
import type { BloomFilter } from '../filter/filter.js';
import { Entry, REJECTED } from './entry.js';
import { Fetcher } from './fetcher.js';
import { Failure, type Flight, type Outcome } from './flight.js';
import { isLoading, waitsFor } from './load-stack.js';
import type { CacheParts } from './parts.js';
import { RefreshBackoff } from './refresh-backoff.js';
import { Uncached } from './results.js';
import { type Source, Trip } from './trip.js';

export interface Request {
  readonly id: string;
  readonly key: Key;
}

export type Answer = Entry | Uncached<unknown>;

/** The read path inside this process: lease → local tier → single flight → filter's mirror. `Fetcher` does the rest. */
export class ReadPath {
  readonly #parts: CacheParts;
  readonly #fetcher: Fetcher;
  readonly #backoff = new RefreshBackoff();

  constructor(parts: CacheParts) {
    this.#parts = parts;
    this.#fetcher = new Fetcher(parts);
  }

  useFilter(filter: BloomFilter): void {
    this.#fetcher.filter = filter;
  }

  /** The answer if it needs no waiting and no refresh: the shortcut that nearly every call takes. */
  atHand(id: string): Entry | undefined {
    const time = now();
    if (time >= this.#parts.coherence.trustedUntil) return undefined;
    const entry = this.#parts.local.get(id);
    if (entry === undefined) return this.#rejection(id);
    if (time >= entry.softAt) return undefined;
    this.#parts.meter.hit('local', entry, time);
    return entry;
  }

  async read(requests: readonly Request[], source: Source): Promise<Answer[]> {
    const { coherence, tasks, loads } = this.#parts;
    tasks.assertOpen();
    if (now() >= coherence.trustedUntil) await coherence.settle();

    const trip = new Trip(source, loads.current, false);
    const promised = requests.map((request) => this.#answer(request, trip));
    this.#launch(trip);
    const gathered = Promise.all(promised);
    trip.parent?.slot.lendWhile(gathered);
    const answers = await gathered;

    const time = now();
    const isDue = (answer: Answer): answer is Entry =>
      answer instanceof Entry && time >= answer.softAt && time < answer.expiresAt;
    if (!answers.some(isDue)) return answers;
    const refresh = new Trip(source, undefined, true);
    const refreshed = answers.map((answer, at) =>
      isDue(answer) ? this.#refresh(requests[at]!, answer, refresh) : answer,
    );
    this.#launch(refresh);
    return Promise.all(refreshed);
  }

  /** Goes straight to the loader, and neither shares nor stores what it gives. */
  async bypass(requests: readonly Request[], source: Source): Promise<Answer[]> {
    if (requests.length === 0) return [];
    const signal = AbortSignal.timeout(this.#parts.space.settings.timeout);
    const results = await source.load(
      requests.map(({ key }) => key),
      { signal },
    );
    return results.map((result) => (result instanceof Uncached ? result : new Uncached(result)));
  }

  /** What is cached, without loading. */
  async find(id: string): Promise<Entry | undefined> {
    const { coherence, tasks, local, keepsLocal, store, space, meter } = this.#parts;
    tasks.assertOpen();
    if (now() >= coherence.trustedUntil) await coherence.settle();
    const held = this.#localHit(local.get(id));
    if (held) return held;
    const [entry] = await store.read([id]);
    if (!entry || now() >= entry.expiresAt || !space.isCurrent(id, entry)) return void meter.count('miss');
    if (keepsLocal) local.set(id, entry);
    meter.hit('redis', entry, now());
    return entry;
  }

  #answer(request: Request, trip: Trip): Answer | Promise<Answer> {
    const { id, key } = request;
    const { local, flights, space, limit, meter } = this.#parts;
    const running = flights.get(id);
    const held = local.get(id) ?? this.#previousOf(running);
    const answer = this.#localHit(held) ?? this.#rejection(id);
    if (answer) return answer;

    const { parent } = trip;
    if (parent && (isLoading(parent, space, id) || waitsFor(running?.frame, parent))) {
      const message = `${space.label}: the load of ${quote(withoutTenant(id))} needs its own result`;
      return Promise.reject(new CachewallError('LOAD_CYCLE', message));
    }
    if (!running) return this.#lead(trip.add(flights.start(space.placeOf(id, key, trip.source.tags), held)));
    meter.counts.joined++;
    parent?.awaited.push(running);
    if (parent) limit.promote(running.trip!);
    return this.#join(running, request, trip.source);
  }

  #localHit(entry: Entry | undefined): Entry | undefined {
    const time = now();
    if (!entry || time >= entry.expiresAt) return undefined;
    this.#parts.meter.hit('local', entry, time);
    return entry;
  }

  #rejection(id: string): Entry | undefined {
    if (!this.#fetcher.filter?.rejects(id)) return undefined;
    this.#parts.meter.count('filterRejection');
    return REJECTED;
  }

  #lead(flight: Flight): Promise<Answer> {
    return flight.promise.then((outcome) => (outcome instanceof Failure ? this.#fallBack(flight, outcome) : outcome!));
  }

  async #join(flight: Flight, request: Request, source: Source): Promise<Answer> {
    const { history } = this.#parts.coherence;
    const joinedAt = history.tick;
    const outcome = await flight.promise;
    if (outcome instanceof Failure) return this.#fallBack(flight, outcome);
    // Tags made from the result were unknown when this call joined, and one of them may have been evicted before then.
    const isUsable =
      outcome instanceof Entry &&
      (joinedAt <= outcome.checkedAt || !history.groupEvictedSince(outcome.checkedAt, outcome.groups));
    return isUsable ? outcome : (await this.read([request], source))[0]!;
  }

  #refresh({ id, key }: Request, entry: Entry, trip: Trip): Answer | Promise<Answer> {
    const { flights, space } = this.#parts;
    if (flights.get(id) || !this.#backoff.allows(id)) return entry;
    const flight = trip.add(flights.start(space.placeOf(id, key, trip.source.tags), entry));
    const landed = flight.promise.then((outcome: Outcome) => {
      this.#backoff.record(id, outcome);
      if (outcome instanceof Failure && !trip.source.inlineRefresh)
        space.report('a refresh failed', outcome.error, 'REFRESH_FAILED');
      return outcome;
    });
    if (!trip.source.inlineRefresh) return entry;
    return landed.then((outcome) =>
      outcome instanceof Failure ? this.#fallBack(flight, outcome) : (outcome ?? entry),
    );
  }

  /** The entry that a failed load was to replace, while `staleIfError` allows. */
  #fallBack(flight: Flight, { error }: Failure): Entry {
    const previous = this.#previousOf(flight);
    if (!previous || now() >= previous.keptUntil) throw error;
    this.#parts.space.report('a load failed, so the old value was served', error, 'REFRESH_FAILED');
    return previous;
  }

  #previousOf(flight: Flight | undefined): Entry | undefined {
    return flight?.previous && this.#parts.space.isCurrent(flight.id, flight.previous) ? flight.previous : undefined;
  }

  #launch(trip: Trip): void {
    if (trip.flights.length > 0) void this.#parts.tasks.track(this.#fetcher.fetch(trip));
  }
}
