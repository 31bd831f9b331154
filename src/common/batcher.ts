import { setImmediate } from 'node:timers';
import { Deferred } from './async.js';
import { ChurnMap } from './churn-map.js';

export interface BatcherOptions<Request, Reply> {
  /** Sends one batch, and gives a reply for each request in order. */
  send(requests: Request[]): Promise<Reply[]>;
  /** A batch is sent as soon as it weighs this much, so that no command runs long. */
  maxWeight: number;
  /** One per request by default. */
  weightOf?(request: Request): number;
  /** Requests share a batch only within a group, such as a Cluster slot. */
  groupOf?(request: Request): unknown;
  /** While requests come one at a time, each is sent at once, without waiting for the turn to end. */
  eager?: boolean;
}

/** Where a request's reply will be: `(await replies)[index]`. */
export interface BatchHandle<Reply> {
  readonly replies: Promise<Reply[]>;
  readonly index: number;
}

class Batch<Request, Reply> extends Deferred<Reply[]> {
  readonly requests: Request[] = [];
  weight = 0;
  /** The batch that was closed after it, while both wait to be sent. */
  next: Batch<Request, Reply> | undefined;

  constructor(readonly group: unknown) {
    super();
  }
}

const FULL_BATCHES_UNDER_WAY = 16;

/**
 * Gathers the requests of one turn of the event loop into as few commands as it can. A burst is fed to Redis a little
 * at a time, in order, so that lease renewals and other callers never queue behind all of it.
 */
export class Batcher<Request, Reply> {
  /** The open batch that was used last. It is most often the only one, and then the map is left alone. */
  #latest: Batch<Request, Reply> | undefined;
  readonly #otherOpen = new ChurnMap<unknown, Batch<Request, Reply>>();
  #firstWaiting: Batch<Request, Reply> | undefined;
  #lastWaiting: Batch<Request, Reply> | undefined;
  #weightUnderWay = 0;
  #scheduled = false;
  /** The last batch had one request, and has been answered. */
  #isQuiet = false;

  constructor(private readonly options: BatcherOptions<Request, Reply>) {}

  add(request: Request): Promise<Reply> {
    const { replies, index } = this.enqueue(request);
    return replies.then((all) => all[index]!);
  }

  /** Like `add` for each request, without a promise for each. */
  addAll(requests: readonly Request[]): Promise<Reply[]> {
    return repliesOf(requests.map((request) => this.enqueue(request)));
  }

  /** Like `addAll`, for requests that were gathered already: it does not wait for the turn to end. */
  sendAll(requests: readonly Request[]): Promise<Reply[]> {
    const handles = requests.map((request) => this.#put(request));
    this.#closeAll();
    return repliesOf(handles);
  }

  /** Like `add`, without a promise of its own. */
  enqueue(request: Request): BatchHandle<Reply> {
    const handle = this.#put(request);
    if (!this.#scheduled && (this.#latest || this.#otherOpen.size > 0)) {
      this.#scheduled = true;
      // Later than nextTick, so that requests from different sockets share a batch too.
      setImmediate(this.#flush);
    }
    return handle;
  }

  #put(request: Request): BatchHandle<Reply> {
    const batch = this.#batchFor(this.options.groupOf?.(request) ?? 0);
    const handle = { replies: batch.promise, index: batch.requests.push(request) - 1 };
    batch.weight += this.options.weightOf?.(request) ?? 1;
    if (this.#isQuiet || batch.weight >= this.options.maxWeight) {
      this.#latest = undefined;
      this.#close(batch);
    }
    return handle;
  }

  #batchFor(group: unknown): Batch<Request, Reply> {
    if (this.#latest && this.#latest.group === group) return this.#latest;
    if (this.#latest) this.#otherOpen.set(this.#latest.group, this.#latest);
    return (this.#latest = this.#otherOpen.take(group) ?? new Batch(group));
  }

  readonly #flush = (): void => {
    this.#scheduled = false;
    this.#closeAll();
  };

  #closeAll(): void {
    const batches = this.#otherOpen.size > 0 ? this.#otherOpen.values() : [];
    if (this.#latest) batches.push(this.#latest);
    this.#otherOpen.clear();
    this.#latest = undefined;
    for (const batch of batches) this.#close(batch);
  }

  #close(batch: Batch<Request, Reply>): void {
    this.#isQuiet = false;
    if (this.#firstWaiting) this.#lastWaiting!.next = batch;
    else this.#firstWaiting = batch;
    this.#lastWaiting = batch;
    this.#sendWaiting();
  }

  #sendWaiting(): void {
    while (this.#firstWaiting && this.#weightUnderWay < FULL_BATCHES_UNDER_WAY * this.options.maxWeight) {
      const batch = this.#firstWaiting;
      this.#firstWaiting = batch.next;
      batch.next = undefined;
      if (!this.#firstWaiting) this.#lastWaiting = undefined;
      void this.#send(batch);
    }
  }

  async #send(batch: Batch<Request, Reply>): Promise<void> {
    // Whole numbers, so that the sum comes back to exactly zero.
    const weight = Math.ceil(batch.weight);
    this.#weightUnderWay += weight;
    try {
      batch.resolve(await this.options.send(batch.requests));
    } catch (error) {
      batch.reject(error);
    }
    this.#weightUnderWay -= weight;
    this.#isQuiet = this.options.eager === true && batch.requests.length === 1 && this.#weightUnderWay === 0;
    this.#sendWaiting();
  }
}

export function repliesOf<Reply>(handles: readonly BatchHandle<Reply>[]): Promise<Reply[]> {
  const first = handles[0]?.replies;
  if (first && handles.every(({ replies }) => replies === first))
    return first.then((all) => handles.map(({ index }) => all[index]!));
  const batches = [...new Set(handles.map(({ replies }) => replies))];
  return Promise.all(batches).then((answers) => {
    const answerOf = new Map(answers.map((answer, at) => [batches[at], answer]));
    return handles.map(({ replies, index }) => answerOf.get(replies)![index]!);
  });
}
