import { tokenMaker } from '../common/tokens.js';
import { Batcher } from '../redis/batcher.js';
import type { RedisLink } from '../redis/link.js';
import { type RedisArgument, type Script, script } from '../redis/script.js';
import { fenceKey, lockKey, waitingKey } from './entry-keys.js';

/** Starts the token of a `set` in progress, under which no load may write. */
const SEIZED = '!';
/** Long enough for the second step of a `set` at the back of a burst. */
const SEIZED_MS = 10_000;
const WAITING_MS = 3000;
const KEYS_PER_COMMAND = 128;
const BYTES_PER_COMMAND = 512 * 1024;

// KEYS: an entry, and its fence or waiting flag, for each. ARGV: a token, or nothing for a flag, and a life for each.
// Gives 1 or 0 for whether the entry exists, followed by the fence's token.
const ENTER = script(`
local replies = {}
for i = 1, #KEYS, 2 do
  local fence, token, life = KEYS[i + 1], ARGV[i], ARGV[i + 1]
  if not redis.call('SET', fence, token, 'NX', 'PX', life) then
    local held, left = redis.call('MGET', fence)[1], redis.call('PTTL', fence)
    if held and left >= 0 then token = held else redis.call('SET', fence, token, 'PX', life) end
    if string.sub(token, 1, 1) ~= '${SEIZED}' and left < tonumber(life) then redis.call('PEXPIRE', fence, life) end
  end
  replies[#replies + 1] = (redis.call('EXISTS', KEYS[i]) == 1 and '1' or '0') .. token
end
return replies`);

// KEYS: an entry and its fence for each. ARGV: a token, or nothing, and a life for each.
const ERASE = script(`
for i = 1, #KEYS, 2 do
  redis.call('UNLINK', KEYS[i], KEYS[i + 1])
  if ARGV[i] ~= '' then redis.call('SET', KEYS[i + 1], ARGV[i], 'PX', ARGV[i + 1]) end
end
return {}`);

// KEYS: an entry, its fence, its waiting flag and its lock for each.
// ARGV: the token, the one to leave, a life, the bytes, and the lock's value if this is to free it.
const COMMIT = script(`
local outcomes = {}
for n = 1, #KEYS / 4 do
  local entry, fence, flag, lock = unpack(KEYS, 4 * n - 3, 4 * n)
  local token, left, life, bytes, lockValue = unpack(ARGV, 5 * n - 4, 5 * n)
  local state = redis.call('MGET', fence, flag, lock)
  outcomes[n] = 0
  if state[1] == token then
    redis.call('SET', entry, bytes, 'PX', life)
    if left ~= '' and (left ~= token or redis.call('PTTL', fence) < tonumber(life)) then redis.call('SET', fence, left, 'PX', life) end
    if state[3] ~= lockValue then
      if left == '' then redis.call('UNLINK', fence) end
    elseif left == '' then redis.call('UNLINK', fence, lock)
    else redis.call('UNLINK', lock) end
    outcomes[n] = state[2] and 2 or 1
  end
end
return outcomes`);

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

export interface Entrant {
  readonly key: string;
  /** Where its entry is: `key`, or the key of a version. */
  readonly target: string;
  /** It lost the lock, and asks to be woken instead of joining the fence. */
  readonly waits: boolean;
}

export interface Entered {
  readonly hasEntry: boolean;
  /** Undefined while a `set` has it. */
  readonly fence: Fence | undefined;
}

export interface Write {
  readonly key: string;
  /** Where the bytes go: `key`, or the key of a version. */
  readonly target: string;
  readonly fence: Fence;
  readonly bytes: Buffer;
  readonly life: number;
  /** Frees the lock with this value in the same step, if the write lands. */
  readonly unlocks: string | undefined;
}

/** The commands that change entries in Redis, batched across all of a wall's caches. */
export class RedisEntries {
  readonly #link: RedisLink;
  readonly #newToken = tokenMaker();
  readonly #entrances: Batcher<Step, string>;
  readonly #erasures: Batcher<Step, void>;
  readonly #commits: Batcher<Step, number>;

  constructor(link: RedisLink) {
    this.#link = link;
    this.#entrances = this.#batcherOf(ENTER);
    this.#erasures = this.#batcherOf(ERASE);
    this.#commits = this.#batcherOf(COMMIT);
  }

  /** What comes after trying the lock. `life` is how long a load's fence must last. */
  async enter(entrants: readonly Entrant[], life: number): Promise<Entered[]> {
    const steps = entrants.map(({ key, target, waits }) =>
      waits
        ? { keys: [target, waitingKey(key)], args: ['', WAITING_MS] }
        : { keys: [target, fenceKey(key)], args: [this.#newToken(), life] },
    );
    return (await this.#entrances.addAll(steps)).map((reply, at) => {
      const held = reply.slice(1);
      const fence = held.startsWith(SEIZED)
        ? undefined
        : { held, lasting: held, isShared: held !== steps[at]!.args[0] };
      return { hasEntry: reply.startsWith('1'), fence };
    });
  }

  /** Evicts, and takes the fence for a `set`. Should this arrive late, it is only an eviction. */
  async seize(key: string): Promise<Fence> {
    const lasting = this.#newToken();
    const held = SEIZED + lasting;
    await this.#erasures.add({ keys: [key, fenceKey(key)], args: [held, 4 * this.#link.timeout + SEIZED_MS] });
    return { held, lasting, isShared: false };
  }

  /** Evicts the key in every version, and fences its running loads. */
  erase(key: string): Promise<void> {
    return this.#erasures.add({ keys: [key, fenceKey(key)], args: ['', 0] });
  }

  async commit(writes: readonly Write[]): Promise<Written[]> {
    const steps = writes.map(({ key, target, fence, bytes, life, unlocks }) => ({
      keys: [target, fenceKey(key), waitingKey(key), lockKey(target)],
      args: [fence.held, target !== key || fence.isShared ? fence.lasting : '', life, bytes, unlocks ?? ''],
      bytes: bytes.length,
    }));
    return (await this.#commits.addAll(steps)).map((outcome) => WRITTEN[outcome]!);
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
