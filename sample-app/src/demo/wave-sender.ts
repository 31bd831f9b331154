import { Agent, get } from 'node:http';
import { WAVE_SIZE } from './plans.js';

export const LOOPBACK = '127.0.0.1';

export interface WaveResult {
  /** For each request, from the start of its wave to the end of its reply. */
  latenciesMs: number[];
  /** Requests that got neither 200 nor 404. */
  failed: number;
}

/** Sends real HTTP requests to one route on this machine. */
export class WaveSender {
  readonly #agent = new Agent({ keepAlive: true, maxSockets: WAVE_SIZE });
  readonly #port: number;
  readonly #route: string;
  readonly #signal: AbortSignal;

  constructor(port: number, route: string, signal: AbortSignal) {
    this.#port = port;
    this.#route = route;
    this.#signal = signal;
    signal.addEventListener('abort', () => this.close());
  }

  async send(ids: number[]): Promise<WaveResult> {
    this.#signal.throwIfAborted();
    const start = performance.now();
    const result: WaveResult = { latenciesMs: [], failed: 0 };
    await Promise.all(
      ids.map(async (id) => {
        const status = await this.#statusOf(id);
        result.latenciesMs.push(Number((performance.now() - start).toFixed(1)));
        if (status !== 200 && status !== 404) result.failed++;
      }),
    );
    this.#signal.throwIfAborted();
    return result;
  }

  close(): void {
    this.#agent.destroy();
  }

  #statusOf(id: number): Promise<number | undefined> {
    return new Promise((resolve) => {
      get({ host: LOOPBACK, port: this.#port, path: `${this.#route}/${id}`, agent: this.#agent }, (reply) => {
        reply.on('close', () => resolve(reply.complete ? reply.statusCode : undefined)).resume();
      }).on('error', () => resolve(undefined));
    });
  }
}
