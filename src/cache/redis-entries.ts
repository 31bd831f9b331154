import { tokenMaker } from '../common/tokens.js';
import { Batcher } from '../redis/batcher.js';
import type { RedisLink } from '../redis/link.js';
import { type RedisArgument, type Script, script } from '../redis/script.js';
import { fenceKey, waitingKey } from './entry-keys.js';

/** Starts the token of a `set` in progress, under which no load may write. */
const SEIZED = '!';
const WAITING_MS = 3000;
const KEYS_PER_COMMAND = 128;
const BYTES_PER_COMMAND = 512 * 1024;

// KEYS: fences. ARGV: a token and a life for each. Gives each fence's token.
const JOIN = script(`
local tokens = {}
for i, fence in ipairs(KEYS) do
  local token, life = ARGV[2 * i - 1], ARGV[2 * i]
  if not redis.call('SET', fence, token, 'NX', 'PX', life) then
    local held, left = redis.call('MGET', fence)[1], redis.call('PTTL', fence)
    if held and left >= 0 then token = held else redis.call('SET', fence, token, 'PX', life) end
    if string.sub(token, 1, 1) ~= '${SEIZED}' and left < tonumber(life) then redis.call('PEXPIRE', fence, life) end
  end
  tokens[i] = token
end
return tokens`);

// KEYS: an entry and its fence for each. ARGV: a token, or nothing, and a life for each.
const ERASE = script(`
for i = 1, #KEYS, 2 do
  redis.call('UNLINK', KEYS[i], KEYS[i + 1])
  if ARGV[i] ~= '' then redis.call('SET', KEYS[i + 1], ARGV[i], 'PX', ARGV[i + 1]) end
end
return {}`);

// KEYS: an entry, its fence and its waiting flag for each. ARGV: the token, the one to leave, a life and the bytes.
const COMMIT = script(`
local outcomes = {}
for n = 1, #KEYS / 3 do
  local fence, left, life = KEYS[3 * n - 1], ARGV[4 * n - 2], ARGV[4 * n - 1]
  local state = redis.call('MGET', fence, KEYS[3 * n])
  outcomes[n] = 0
  if state[1] == ARGV[4 * n - 3] then
    redis.call('SET', KEYS[3 * n - 2], ARGV[4 * n], 'PX', life)
    if left == '' then redis.call('UNLINK', fence)
    elseif left ~= state[1] or redis.call('PTTL', fence) < tonumber(life) then redis.call('SET', fence, left, 'PX', life) end
    outcomes[n] = state[2] and 2 or 1
  end
end
return outcomes`);

const FLAG = script(`
for _, flag in ipairs(KEYS) do redis.call('SET', flag, '1', 'PX', ${WAITING_MS}) end
return {}`);

/** By COMMIT's reply. `awaited`: stored, and someone waits to be woken. */
const WRITTEN = ['refused', 'stored', 'awaited'] as const;
export type Written = (typeof WRITTEN)[number];

interface Step {
  readonly keys: readonly string[];
  readonly args: readonly RedisArgument[];
  readonly bytes?: number;
}

export interface Fence {
  /** What the fence must hold for the write to land. */
  readonly held: string;
  /** What entries of a cache with a `version` carry, and the fence holds for as long as they are valid. */
  readonly lasting: string;
  /** Entries of other versions may depend on it. */
  readonly isShared: boolean;
}

export interface Write {
  readonly key: string;
  /** Where the bytes go: `key`, or the key of a version. */
  readonly target: string;
  readonly fence: Fence;
  readonly bytes: Buffer;
  readonly life: number;
}

/** The commands that change entries in Redis, batched across all of a wall's caches. */
export class RedisEntries {
  readonly #link: RedisLink;
  readonly #newToken = tokenMaker();
  readonly #joins: Batcher<Step, string>;
  readonly #erasures: Batcher<Step, void>;
  readonly #commits: Batcher<Step, number>;
  readonly #flags: Batcher<Step, void>;

  constructor(link: RedisLink) {
    this.#link = link;
    this.#joins = this.#batcherOf(JOIN);
    this.#erasures = this.#batcherOf(ERASE);
    this.#commits = this.#batcherOf(COMMIT);
    this.#flags = this.#batcherOf(FLAG);
  }

  /** The fences for loads that are about to begin. Undefined where a `set` has it. */
  async join(keys: readonly string[], life: number): Promise<(Fence | undefined)[]> {
    const steps = keys.map((key) => ({ keys: [fenceKey(key)], args: [this.#newToken(), life] }));
    return (await this.#joins.addAll(steps)).map((held, at) =>
      held.startsWith(SEIZED) ? undefined : { held, lasting: held, isShared: held !== steps[at]!.args[0] },
    );
  }

  /** Evicts, and takes the fence for a `set`. Should this arrive late, it is only an eviction. */
  async seize(key: string): Promise<Fence> {
    const lasting = this.#newToken();
    const held = SEIZED + lasting;
    await this.#erasures.add({ keys: [key, fenceKey(key)], args: [held, 4 * this.#link.timeout + 1000] });
    return { held, lasting, isShared: false };
  }

  /** Evicts the key in every version, and fences its running loads. */
  erase(key: string): Promise<void> {
    return this.#erasures.add({ keys: [key, fenceKey(key)], args: ['', 0] });
  }

  async commit(writes: readonly Write[]): Promise<Written[]> {
    const steps = writes.map(({ key, target, fence, bytes, life }) => ({
      keys: [target, fenceKey(key), waitingKey(key)],
      args: [fence.held, target !== key || fence.isShared ? fence.lasting : '', life, bytes],
      bytes: bytes.length,
    }));
    return (await this.#commits.addAll(steps)).map((outcome) => WRITTEN[outcome]!);
  }

  flagWaiting(keys: readonly string[]): Promise<unknown> {
    return this.#flags.addAll(keys.map((key) => ({ keys: [waitingKey(key)], args: [] })));
  }

  #batcherOf<Reply>(lua: Script): Batcher<Step, Reply> {
    return new Batcher({
      send: (steps) => {
        const [keys, args]: [string[], RedisArgument[]] = [[], []];
        for (const step of steps) {
          keys.push(...step.keys);
          args.push(...step.args);
        }
        return this.#link.run(lua, keys, args);
      },
      maxWeight: KEYS_PER_COMMAND,
      weightOf: ({ bytes = 0 }) => 1 + (bytes / BYTES_PER_COMMAND) * KEYS_PER_COMMAND,
      groupOf: ({ keys }) => this.#link.slotOf(keys[0]!),
    });
  }
}
