import { messageOf } from '../common/errors.js';
import { type Server, unlessForbidden } from './server.js';

export interface Measured {
  name: Buffer;
  type: string;
  /** Redis's estimate of the memory used, or null if MEMORY USAGE is forbidden and this is not a string. */
  bytes: number | null;
  /** 1 for a string or a module's type. */
  elements: number;
}

const LENGTH_COMMANDS: Partial<Record<string, string>> = {
  hash: 'hlen',
  set: 'scard',
  list: 'llen',
  zset: 'zcard',
  stream: 'xlen',
};
const SAMPLED_ELEMENTS = 16;

/** Sizes keys with commands whose cost does not grow with the key. Keys that do not exist are left out. */
export async function measure(server: Server, names: Buffer[]): Promise<Measured[]> {
  const measured = await Promise.all(names.map((name) => measureOne(server, name)));
  return measured.filter((key) => key !== undefined);
}

export function isCollection(type: string): boolean {
  return LENGTH_COMMANDS[type] !== undefined;
}

async function measureOne(server: Server, name: Buffer): Promise<Measured | undefined> {
  const [reply, memory] = await Promise.all([
    server.send<Buffer>('type', name),
    unlessForbidden(server.send<number | null>('memory', 'USAGE', name, 'SAMPLES', SAMPLED_ELEMENTS)),
  ]);
  const type = reply.toString();
  if (type === 'none' || memory === null) return undefined;
  try {
    const command = LENGTH_COMMANDS[type];
    const elements = command ? await server.send<number>(command, name) : 1;
    const bytes = memory ?? (type === 'string' ? await server.send<number>('strlen', name) : null);
    return { name, type, bytes, elements };
  } catch (error) {
    // The key was replaced between the two questions.
    if (messageOf(error).includes('WRONGTYPE')) return measureOne(server, name);
    throw error;
  }
}
