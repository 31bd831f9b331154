import type { IncomingMessage } from 'node:http';
import type { AsyncContext } from '../../common/async-context.js';

const TRACE = Symbol.for('cachewall.handler-trace');
const TIMEOUTS = new Set([408, 503, 504]);

/** Tells a handler's own reply from one that a timeout gave in its place, which does not stop the work. */
export class HandlerTrace {
  readonly #incoming: IncomingMessage;
  readonly #context: AsyncContext<HandlerTrace>;
  /** Once it has returned, the status that it left. */
  #state: 'idle' | 'running' | number = 'idle';
  #isClosed = false;

  /** Close it once the request has its reply. */
  constructor(incoming: IncomingMessage, context: AsyncContext<HandlerTrace>) {
    this.#incoming = incoming;
    this.#context = context;
    context.open();
    Reflect.set(incoming, TRACE, this);
  }

  /** Only a request that holds its Idempotency-Key has one. */
  static of(incoming: IncomingMessage): HandlerTrace | undefined {
    return Reflect.get(incoming, TRACE) as HandlerTrace | undefined;
  }

  run<R>(handler: () => R): R {
    this.#state = 'running';
    return this.#isClosed ? handler() : this.#context.run(this, handler);
  }

  /** For a framework that replies on the handler's behalf. */
  returned(status: number): void {
    this.#state = status;
  }

  threw(): void {
    this.#state = 'idle';
  }

  /** Ask while the reply is being given, since its asynchronous context tells who gives it. */
  isCutShortBy(status: number): boolean {
    // connect-timeout marks the request that it answers, wherever it is mounted.
    if (Reflect.get(this.#incoming, 'timedout') === true) return status === 408 || status >= 500;
    return TIMEOUTS.has(status) && this.#state !== 'idle' && this.#state !== status && this.#context.current !== this;
  }

  close(): void {
    this.#isClosed = true;
    this.#context.close();
  }
}
