import { createRequire } from 'node:module';
import { jest } from '@jest/globals';

/** Fastify's middleware plugin requires an ES module, which jest cannot do before Node 24. It is imported for it. */
export async function fastifyAdapter() {
  const plugin = createRequire(import.meta.url).resolve('@fastify/middie');
  const path = createRequire(plugin).resolve('path-to-regexp');
  const imported = await import(path);
  jest.doMock(path, () => imported);
  const { FastifyAdapter } = await import('@nestjs/platform-fastify');
  return new FastifyAdapter();
}
