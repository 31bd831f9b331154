import { type ChildProcess, fork } from 'node:child_process';
import { EventEmitter, once } from 'node:events';
import { fileURLToPath } from 'node:url';
import { freeze } from './freeze.js';
import { type Gate, gate } from './wait.js';

type Methods = Record<string, (...args: any[]) => unknown>;
type Emit = (event: string, ...args: unknown[]) => void;
type Request = { id: number; method: string; args: unknown[] };
type Reply = { id: number; result?: unknown; error?: { message: string } } | { event: string; args: unknown[] };

const START = '$start';
const TSCONFIG = fileURLToPath(new URL('tsconfig.worker.json', import.meta.url));

/** A child process that runs a TypeScript file which calls `serve`. Values cross by structured clone. */
export class Worker {
  readonly #child: ChildProcess;
  readonly #exited: Promise<unknown>;
  readonly #events = new EventEmitter();
  readonly #calls = new Map<number, Gate<any>>();
  #lastId = 0;

  constructor(file: URL | string) {
    this.#child = fork(String(file).startsWith('file:') ? fileURLToPath(String(file)) : file, {
      execArgv: ['--import', 'tsx'],
      env: { ...process.env, TSX_TSCONFIG_PATH: TSCONFIG },
      serialization: 'advanced',
    });
    this.#child.on('message', (reply: Reply) => this.#receive(reply));
    this.#exited = once(this.#child, 'exit').then(([code, signal]) => {
      for (const call of this.#calls.values()) call.fail(new Error(`The worker exited (${signal ?? code})`));
    });
  }

  get pid(): number {
    return this.#child.pid!;
  }

  /** Rejects with the method's error (name, message and code), or when the worker dies. */
  call<T = any>(method: string, ...args: unknown[]): Promise<T> {
    const call = gate<T>();
    const id = ++this.#lastId;
    this.#calls.set(id, call);
    this.#child.send({ id, method, args } satisfies Request, (error) => error && call.fail(error));
    return call.promise;
  }

  on(event: string, listener: (...args: any[]) => void): this {
    this.#events.on(`worker:${event}`, listener);
    return this;
  }

  pause(): void {
    freeze(this.#child);
  }

  resume(): void {
    this.#child.kill('SIGCONT');
  }

  /** A crash: nothing in the worker gets to run. */
  async kill(): Promise<void> {
    this.#child.kill('SIGKILL');
    await this.#exited;
  }

  /** Lets the worker exit, and kills it if it is too busy to. */
  async stop(): Promise<void> {
    this.resume();
    if (this.#child.connected) this.#child.disconnect();
    const lastResort = setTimeout(() => void this.kill(), 2000);
    await this.#exited;
    clearTimeout(lastResort);
  }

  #receive(reply: Reply): void {
    if ('event' in reply) return void this.#events.emit(`worker:${reply.event}`, ...reply.args);
    const call = this.#calls.get(reply.id)!;
    this.#calls.delete(reply.id);
    if (reply.error) call.fail(Object.assign(new Error(), reply.error));
    else call.open(reply.result);
  }
}

/** Resolves once the worker's set-up function has finished. */
export async function startWorker(file: URL | string, config?: unknown): Promise<Worker> {
  const worker = new Worker(file);
  try {
    await worker.call(START, config);
    return worker;
  } catch (error) {
    await worker.kill();
    throw error;
  }
}

/** In the child: offers the methods that `setUp` returns. */
export function serve<Config = any>(setUp: (config: Config, emit: Emit) => Methods | Promise<Methods>): void {
  const send = (reply: Reply) => void process.send!(reply, undefined, undefined, () => {});
  let methods: Methods = {
    async [START](config: Config) {
      methods = await setUp(config, (event, ...args) => send({ event, args }));
    },
  };
  if (!process.connected) process.exit();
  process.on('disconnect', () => process.exit());
  process.on('message', async ({ id, method, args }: Request) => {
    try {
      if (!methods[method]) throw new Error(`The worker has no method "${method}"`);
      send({ id, result: await methods[method](...args) });
    } catch (thrown) {
      const { name = 'Error', message = String(thrown), code, status, stack } = Object(thrown);
      send({ id, error: { name, message, code, status, stack } as { message: string } });
    }
  });
}
