import { afterAll, beforeAll, expect, it, jest } from '@jest/globals';
import type { OnceOptions } from '../../src/dedup/types.js';
import { range } from '../support/range.js';
import { type RedisServer, startRedis } from '../support/redis-server.js';
import { eventually, gate, uniquePrefix } from '../support/wait.js';
import { startWorker } from '../support/worker.js';
import { code, redisTime, useFleet } from './fleet.js';

jest.setTimeout(60_000);
const WORKER = new URL('worker.ts', import.meta.url);
const { start, own } = useFleet();
let server: RedisServer;

beforeAll(async () => void (server = await startRedis()));
afterAll(() => server.stop());

async function workerHoldingKey(once: OnceOptions) {
  const options = { redis: server.url, prefix: uniquePrefix() };
  const worker = await own(startWorker(WORKER, { ...options, once }));
  const running = gate();
  const held = worker.on('running', running.open).call('hold', 'key');
  await running.promise;
  return { worker, held, orders: start(options).once('orders', once), key: `${options.prefix}:o1:orders:key` };
}

it('runs every event and every order once across 4 processes', async () => {
  const config = { redis: server.url, prefix: uniquePrefix() };
  const workers = await Promise.all(range(4).map(() => own(startWorker(WORKER, config))));

  const claims = await Promise.all(workers.map((worker) => worker.call<boolean[]>('claimAll', range(8000))));
  expect(new Set(range(8000).map((at) => claims.filter((wins) => wins[at]).length))).toEqual(new Set([1]));

  const orders = await Promise.all(workers.map((worker) => worker.call('orderAll', range(300))));
  expect(orders.flatMap(({ ran }) => ran).sort((a, b) => a - b)).toEqual(range(300));
  for (const { results } of orders) expect(results).toEqual(orders[0].results);
});

it('runs a retry once the lease of a killed worker lapses, long before the window ends', async () => {
  const { worker, orders } = await workerHoldingKey({ lease: 500 });
  await worker.kill();
  expect(await orders.run('key', () => 'retried')).toBe('retried');
});

it('refuses that retry with onAbandoned: refuse', async () => {
  const { worker, orders } = await workerHoldingKey({ lease: 500, onAbandoned: 'refuse' });
  await worker.kill();
  await expect(orders.run('key', () => 'retried')).rejects.toMatchObject(code('ABANDONED'));
});

it('keeps the key of work that outlasts its lease', async () => {
  const { worker, orders, key } = await workerHoldingKey({ lease: 2000 });
  const firstLease = Number(await server.admin.hget(key, 'lease'));
  await eventually(async () => expect(await redisTime(server.admin)).toBeGreaterThan(firstLease));
  await expect(orders.run('key', () => 'again', { wait: false })).rejects.toMatchObject(code('IN_FLIGHT'));
  await worker.call('finish');
  expect(await orders.run('key', () => 'again')).toBe('from the worker');
});

it('tells a paused owner that it lost its key, and keeps the result of its successor', async () => {
  const { worker, held, orders } = await workerHoldingKey({ lease: 500 });
  worker.pause();
  expect(await orders.run('key', () => 'successor')).toBe('successor');
  worker.resume();
  await worker.call('finish');
  expect(await held).toEqual({ result: 'from the worker', aborted: true, errors: ['ABANDONED'] });
  expect(await orders.run('key', () => 'third')).toBe('successor');
});

it('lets a paused owner finish if nobody took over', async () => {
  const { worker, held, orders } = await workerHoldingKey({ lease: 500, onAbandoned: 'refuse' });
  worker.pause();
  await expect(orders.run('key', () => 'again')).rejects.toMatchObject(code('ABANDONED'));
  worker.resume();
  await worker.call('finish');
  expect(await held).toMatchObject({ aborted: false, errors: [] });
  expect(await orders.run('key', () => 'again')).toBe('from the worker');
});
