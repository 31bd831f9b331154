import { type ChildProcess, execFileSync, spawn } from 'node:child_process';
import { randomInt } from 'node:crypto';
import { once } from 'node:events';
import { mkdtempSync, readFileSync, writeFileSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { Redis } from 'ioredis';
import { findRedis } from '../../scripts/find-redis.mjs';

export interface RedisServerOptions {
  /** Extra arguments, such as `['--maxmemory', '8mb']`. They override the defaults. */
  args?: string[];
  password?: string;
  /** Accept TLS only, with a self-signed certificate given as `ca`. */
  tls?: boolean;
  port?: number;
  /** The text of a configuration file, which a Sentinel needs. */
  config?: string;
}

export const LOOPBACK = '127.0.0.1';

const READY = /Ready to accept connections|Sentinel ID is/;
const PORT_ATTEMPTS = 10;
// Its input closes however this process ends, SIGKILL included. The last line read is the live server's id.
const WATCHDOG = 'while read -r line; do pid=$line; done; [ -z "$pid" ] || kill -9 "$pid"; rm -rf "$1"';

/** A real server on loopback, in a directory of its own, that cannot outlive this process. */
export class RedisServer {
  readonly dir = mkdtempSync(join(tmpdir(), 'cachewall-redis-'));
  port!: number;
  /** A client for inspection. It reconnects by itself. */
  admin!: Redis;
  /** With `tls`, the certificate to trust, as PEM text. It is also in the file `caFile`. */
  ca: string | undefined;
  readonly caFile = join(this.dir, 'cert.pem');
  readonly #keyFile = join(this.dir, 'key.pem');
  readonly #configFile = join(this.dir, 'redis.conf');
  readonly #watchdog = spawn('sh', ['-c', WATCHDOG, 'sh', this.dir], {
    detached: true,
    stdio: ['pipe', 'ignore', 'ignore'],
  });
  readonly #options: RedisServerOptions;
  #process: ChildProcess | undefined;

  constructor(options: RedisServerOptions) {
    this.#options = options;
  }

  get url(): string {
    const { tls, password } = this.#options;
    return `${tls ? 'rediss' : 'redis'}://${password ? `:${encodeURIComponent(password)}@` : ''}${LOOPBACK}:${this.port}`;
  }

  get pid(): number {
    return this.#process!.pid!;
  }

  get isRunning(): boolean {
    return isAlive(this.#process);
  }

  async start(): Promise<void> {
    const { tls, password, config = '' } = this.#options;
    writeFileSync(this.#configFile, config);
    if (tls) this.#makeCertificate();
    await this.#launchOnFreePort();
    const trust = tls ? { tls: { ca: this.ca } } : {};
    this.admin = new Redis(this.port, LOOPBACK, {
      password,
      retryStrategy: () => 50,
      maxRetriesPerRequest: 100,
      disconnectTimeout: 0,
      ...trust,
    });
    this.admin.on('error', () => {});
    await this.admin.ping();
  }

  freeze(): void {
    this.#process!.kill('SIGSTOP');
  }

  thaw(): void {
    this.#process!.kill('SIGCONT');
  }

  async kill(): Promise<void> {
    if (!isAlive(this.#process)) return;
    this.#process.kill('SIGKILL');
    await once(this.#process, 'exit');
  }

  /** Kills the server if it runs, then starts it on the same port and directory. */
  async restart(): Promise<void> {
    await this.kill();
    await this.#launch();
    await this.admin.ping();
  }

  async stop(): Promise<void> {
    this.admin?.disconnect();
    await this.kill();
    if (!isAlive(this.#watchdog)) return;
    this.#watchdog.stdin.end();
    await once(this.#watchdog, 'exit');
  }

  async #launchOnFreePort(): Promise<void> {
    for (let attempt = 1; ; attempt++) {
      // Below the ephemeral range, with Cluster's bus port too, so no outgoing connection takes it during a restart.
      this.port = this.#options.port ?? randomInt(10_000, 20_000);
      try {
        return await this.#launch();
      } catch (error) {
        const lostRace = !this.#options.port && /already in use/i.test(String(error));
        if (!lostRace || attempt === PORT_ATTEMPTS) throw error;
      }
    }
  }

  #launch(): Promise<void> {
    const server = spawn(findRedis(), this.#arguments(), { cwd: this.dir, stdio: ['ignore', 'pipe', 'pipe'] });
    this.#process = server;
    this.#watchdog.stdin.write(`${server.pid ?? ''}\n`);
    server.on('exit', () => this.#watchdog.stdin.write('\n'));
    return new Promise((resolve, reject) => {
      let log = '';
      const read = (chunk: Buffer) => {
        log = log.slice(-4000) + chunk;
        if (READY.test(log)) resolve();
      };
      server.stdout.on('data', read);
      server.stderr.on('data', read);
      server.on('error', reject);
      server.on('close', () => reject(new Error(`redis-server did not start:\n${log}`)));
    });
  }

  #arguments(): string[] {
    const { tls, password, args = [] } = this.#options;
    const port = String(this.port);
    const certificate = ['--tls-cert-file', this.caFile, '--tls-key-file', this.#keyFile];
    return [
      this.#configFile,
      ...['--bind', LOOPBACK, '--save', '', '--repl-diskless-sync-delay', '0'],
      ...(tls ? ['--port', '0', '--tls-port', port, '--tls-auth-clients', 'no', ...certificate] : ['--port', port]),
      ...(password ? ['--requirepass', password] : []),
      ...args,
    ];
  }

  #makeCertificate(): void {
    const request = 'req -x509 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes -days 2 -subj /CN=localhost';
    const names = ['-addext', `subjectAltName=IP:${LOOPBACK},DNS:localhost`];
    const files = ['-keyout', this.#keyFile, '-out', this.caFile];
    execFileSync('openssl', [...request.split(' '), ...names, ...files], { stdio: 'pipe' });
    this.ca = readFileSync(this.caFile, 'utf8');
  }
}

export async function startRedis(options: RedisServerOptions = {}): Promise<RedisServer> {
  const server = new RedisServer(options);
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
