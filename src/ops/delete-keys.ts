import * as v from 'valibot';
import { CachewallError } from '../common/errors.js';
import { callback, parseOptions } from '../common/options.js';
import { keyPrefixOf, type RedisTarget } from '../redis/client.js';
import { HidingPlaces } from './hiding-place.js';
import { measure } from './measure.js';
import { paceEntries, type PaceOptions } from './pace.js';
import { type DeleteMethod, Remover } from './remover.js';
import type { Page } from './scan.js';
import { selectedKeys, type Selection } from './selection.js';
import { Server } from './server.js';
import { addTo, type KeySize, noTotals, Ranking, type Totals } from './tally.js';

export interface DeleteOptions extends Selection, PaceOptions {
  /** Sees what would go, and allows it by giving `true`. Not called when there is nothing to delete. */
  confirm: (plan: DeletePlan) => boolean | Promise<boolean>;
  /** Drain in batches even where UNLINK is allowed. */
  incremental?: boolean;
}

export interface DeletePlan {
  total: Totals;
  largest: KeySize[];
}

export interface DeleteResult {
  plan: DeletePlan;
  deleted: number;
  /** Null if nothing was found or `confirm` declined. */
  method: DeleteMethod | null;
}

const KEYS_SHOWN = 20;

const optionsSchema = v.pipe(
  v.strictObject({
    keys: v.optional(
      v.array(v.union([v.string(), v.custom<Buffer>((given) => Buffer.isBuffer(given))], 'must be text or a Buffer')),
    ),
    match: v.optional(v.pipe(v.string(), v.nonEmpty('must not be empty'))),
    resume: v.optional(v.boolean()),
    confirm: callback<DeleteOptions['confirm']>(),
    incremental: v.optional(v.boolean()),
    ...paceEntries,
  }),
  v.check(
    ({ keys, match, resume }) => [keys, match, resume].filter(Boolean).length === 1,
    'needs exactly one of: keys, match, resume',
  ),
);

/** Deletes keys of any size without stalling Redis. Running it again finishes an interrupted run. */
export async function deleteKeys(redis: RedisTarget, options: DeleteOptions): Promise<DeleteResult> {
  const { keys, match, confirm, incremental, ...pace } = parseOptions(optionsSchema, options, 'delete');
  return Server.using(redis, async (server) => {
    if (keyPrefixOf(redis)) {
      throw new CachewallError('INVALID_OPTION', 'delete takes whole key names: give it a client without keyPrefix');
    }
    const places = new HidingPlaces(server.isCluster);
    const plan = await planFor(server, selectedKeys(server, places, { keys, match }, pace));
    if (plan.total.keys === 0 || (await confirm(plan)) !== true) return { plan, deleted: 0, method: null };

    const remover = new Remover(server, places, incremental ? 'incremental' : 'unlink', pace);
    for await (const { names } of selectedKeys(server, places, { keys, match }, { ...pace, onProgress: undefined })) {
      await remover.remove(names);
      pace.onProgress?.({ stage: 'delete', done: remover.deleted, total: plan.total.keys });
    }
    return { plan, deleted: remover.deleted, method: remover.method };
  });
}

async function planFor(server: Server, pages: AsyncIterable<Page>): Promise<DeletePlan> {
  const total = noTotals();
  const largest = new Ranking(KEYS_SHOWN, 'bytes');
  for await (const { names } of pages) {
    for (const key of await measure(server, names)) {
      addTo(total, key);
      largest.offer(key);
    }
  }
  return { total, largest: largest.keys };
}
