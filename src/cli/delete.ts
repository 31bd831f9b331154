import { Command } from 'commander';
import { deleteKeys, type DeleteOptions, type DeletePlan, type DeleteResult, unescapeKey } from '../ops/index.js';
import { targetOf, usageError } from './connection.js';
import { formatCount, formatTotals, keyTable } from './format.js';
import { withPaceOptions } from './pace-options.js';
import { askYesOrNo, EXIT, printError, printResult, ProgressBar, wantsJson } from './terminal.js';

interface DeleteFlags extends Pick<DeleteOptions, 'match' | 'resume' | 'incremental' | 'batch' | 'pause'> {
  yes?: boolean;
  dryRun?: boolean;
  escaped?: boolean;
}

export function deleteCommand(): Command {
  const command = new Command('delete')
    .description('remove keys of any size without stalling Redis; exits with 1 if not confirmed')
    .argument('[key...]', 'literal names, never patterns')
    .option('--match <pattern>', 'every key that matches this glob')
    .option('--resume', 'everything that interrupted runs left half drained')
    .option('--escaped', 'read \\xNN in the names as bytes, the way bigkeys prints them')
    .option('--incremental', 'drain in batches even where UNLINK is allowed')
    .option('--dry-run', 'only show what would go')
    .option('-y, --yes', 'do not ask');
  return withPaceOptions(command).action((names: string[], flags: DeleteFlags) => run(command, names, flags));
}

async function run(command: Command, names: string[], flags: DeleteFlags): Promise<void> {
  const { yes, dryRun, escaped, ...options } = flags;
  if (escaped && names.length === 0) throw usageError('--escaped applies to literal names only');
  const keys = names.length === 0 ? undefined : escaped ? names.map(unescapeKey) : names;
  const bar = new ProgressBar();
  const interruption = new AbortController();
  for (const signal of ['SIGINT', 'SIGTERM']) process.once(signal, () => interruption.abort());

  const confirm = async (plan: DeletePlan): Promise<boolean> => {
    bar.hide();
    const asks = !yes && !dryRun && process.stdin.isTTY;
    // Whoever is asked must see the plan, wherever standard output goes.
    if (asks || !wantsJson(command)) (asks ? process.stderr : process.stdout).write(`${describePlan(plan)}\n\n`);
    return asks ? askYesOrNo(`Delete ${formatCount(plan.total.keys, 'key')}?`) : Boolean(yes && !dryRun);
  };

  try {
    const controls = { confirm, signal: interruption.signal, onProgress: bar.show };
    const result = await deleteKeys(targetOf(command), { ...options, keys, ...controls }).finally(bar.hide);
    printResult(command, result, [describeOutcome(result, flags)]);
    if (!result.method && result.plan.total.keys > 0 && !dryRun) process.exitCode = EXIT.attention;
  } catch (error) {
    if (!interruption.signal.aborted) throw error;
    printError('Interrupted. Run the same command again to finish.');
    process.exitCode = EXIT.interrupted;
  }
}

function describePlan({ total, largest }: DeletePlan): string {
  const title = largest.length < total.keys ? `To delete (the largest ${largest.length})` : 'To delete';
  return `${keyTable(title, largest)}\n\nTotal: ${formatTotals(total)}`;
}

function describeOutcome({ plan, deleted, method }: DeleteResult, { dryRun }: DeleteFlags): string {
  if (method) return `Deleted ${formatCount(deleted, 'key')} ${method === 'unlink' ? 'with UNLINK' : 'in batches'}.`;
  if (plan.total.keys === 0) return 'No such keys. Nothing to delete.';
  return dryRun ? 'Dry run: nothing was deleted.' : 'Not confirmed: nothing was deleted. --yes deletes without asking.';
}
