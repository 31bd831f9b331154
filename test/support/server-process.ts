import { type ChildProcess, spawn, type SpawnOptions } from 'node:child_process';
import { randomInt } from 'node:crypto';
import { once } from 'node:events';
import { mkdtempSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { freeze } from './freeze.js';

export const LOOPBACK = '127.0.0.1';

const PORT_ATTEMPTS = 10;
// Its input closes however this process ends, SIGKILL included. The last line read is the live server's id.
const WATCHDOG = 'while read -r line; do pid=$line; done; [ -z "$pid" ] || kill -s "${2#SIG}" "$pid"; rm -rf "$1"';

/** A real server on loopback, in a directory of its own, that cannot outlive this process. */
export abstract class ServerProcess {
  readonly dir: string;
  port!: number;
  readonly #killSignal: NodeJS.Signals;
  readonly #watchdog: ChildProcess;
  #process: ChildProcess | undefined;

  constructor(name: string, killSignal: NodeJS.Signals) {
    this.dir = mkdtempSync(join(tmpdir(), `cachewall-${name}-`));
    this.#killSignal = killSignal;
    this.#watchdog = spawn('sh', ['-c', WATCHDOG, 'sh', this.dir, killSignal], {
      detached: true,
      stdio: ['pipe', 'ignore', 'ignore'],
    });
  }

  get pid(): number {
    return this.#process!.pid!;
  }

  get isRunning(): boolean {
    return isAlive(this.#process);
  }

  abstract start(): Promise<void>;

  freeze(): void {
    freeze(this.#process!);
  }

  thaw(): void {
    this.#process!.kill('SIGCONT');
  }

  async kill(): Promise<void> {
    if (!isAlive(this.#process)) return;
    this.#process.kill(this.#killSignal);
    await once(this.#process, 'exit');
  }

  async stop(): Promise<void> {
    await this.kill();
    if (!isAlive(this.#watchdog)) return;
    this.#watchdog.stdin!.end();
    await once(this.#watchdog, 'exit');
  }

  /** Starts the program on `port`. */
  protected abstract launch(): Promise<void>;

  protected async launchOnFreePort(chosen?: number): Promise<void> {
    for (let attempt = 1; ; attempt++) {
      // Below the ephemeral range, with Cluster's bus port too, so no outgoing connection takes it during a restart.
      this.port = chosen ?? randomInt(10_000, 20_000);
      try {
        return await this.launch();
      } catch (error) {
        const lostRace = !chosen && /already in use/i.test(String(error));
        if (!lostRace || attempt === PORT_ATTEMPTS) throw error;
      }
    }
  }

  /** Resolves once the program's output matches `ready`. */
  protected spawn(command: string, args: string[], ready: RegExp, options?: SpawnOptions): Promise<void> {
    const server = spawn(command, args, { ...options, cwd: this.dir, stdio: ['ignore', 'pipe', 'pipe'] });
    this.#process = server;
    this.#watchdog.stdin!.write(`${server.pid ?? ''}\n`);
    server.on('exit', () => this.#watchdog.stdin!.write('\n'));
    return new Promise((resolve, reject) => {
      let log = '';
      const read = (chunk: Buffer) => {
        log = log.slice(-4000) + chunk;
        if (ready.test(log)) resolve();
      };
      server.stdout.on('data', read);
      server.stderr.on('data', read);
      server.on('error', reject);
      server.on('close', () => reject(new Error(`${command} did not start:\n${log}`)));
    });
  }
}

/** Starts the server, and leaves nothing behind if that fails. */
export async function started<S extends ServerProcess>(server: S): Promise<S> {
  try {
    await server.start();
    return server;
  } catch (error) {
    await server.stop();
    throw error;
  }
}

function isAlive(child: ChildProcess | undefined): child is ChildProcess {
  return child?.pid !== undefined && child.exitCode === null && child.signalCode === null;
}
