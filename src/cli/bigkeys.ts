import { Command } from 'commander';
import { type BigKeysOptions, type BigKeysReport, findBigKeys } from '../ops/index.js';
import { targetOf } from './connection.js';
import { formatTotals, keyTable, totalsTable } from './format.js';
import { withPaceOptions } from './pace-options.js';
import { printResult, ProgressBar } from './terminal.js';

export function bigKeysCommand(): Command {
  const command = new Command('bigkeys')
    .description('rank keys by size and by elements, with totals by prefix and node')
    .option('--match <pattern>', 'only keys that match this glob')
    .option('--top <count>', 'length of each ranking (default: 20)', Number)
    .option('--depth <count>', 'colon-ended segments that make a prefix (default: 1)', Number);
  return withPaceOptions(command).action(async (options: BigKeysOptions) => {
    const bar = new ProgressBar();
    const report = await findBigKeys(targetOf(command), { ...options, onProgress: bar.show }).finally(bar.hide);
    printResult(command, report, describe(report));
  });
}

function describe({ total, byBytes, byElements, prefixes, prefixesExact, nodes }: BigKeysReport): (string | false)[] {
  const isCluster = nodes.length > 1;
  return [
    keyTable('Largest keys', byBytes, isCluster),
    keyTable('Most elements', byElements, isCluster),
    totalsTable(
      prefixesExact ? 'By prefix' : 'By prefix (lower bounds: there were too many prefixes to count each)',
      'PREFIX',
      prefixes.map((totals) => [totals.prefix || '(none)', totals]),
    ),
    isCluster &&
      totalsTable(
        'By node',
        'NODE',
        nodes.map((totals) => [totals.node, totals]),
      ),
    `Total: ${formatTotals(total)}`,
    byElements.some(({ bytes }) => bytes === null) && 'MEMORY USAGE is forbidden, so sizes cover strings only.',
  ];
}
