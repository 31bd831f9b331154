import { afterEach } from '@jest/globals';
import type { Redis } from 'ioredis';
import { createInstance, type InstanceOptions } from './instance.js';

/** Gives functions that make instances and adopt servers or workers, all of which end with the test. */
export function useFleet() {
  const endings: (() => unknown)[] = [];
  afterEach(async () => {
    for (const end of endings.splice(0).reverse()) await end();
  });
  return {
    start(options: InstanceOptions) {
      const instance = createInstance(options);
      endings.push(instance.close);
      return instance;
    },
    async own<T extends { stop(): unknown }>(starting: Promise<T>) {
      const started = await starting;
      endings.push(() => started.stop());
      return started;
    },
  };
}

export const range = (count: number, from = 0) => Array.from({ length: count }, (_, at) => from + at);

export const code = (expected: string) => ({ code: expected });

export async function redisTime(admin: Redis) {
  const [seconds, micros] = await admin.time();
  return Number(seconds) * 1000 + Number(micros) / 1000;
}
