import { Command, Option } from 'commander';
import { diagnose, type DiagnoseOptions, type Finding, type NodeDiagnosis, type Use } from '../ops/index.js';
import { targetOf } from './connection.js';
import { formatBytes } from './format.js';
import { toDuration } from './pace-options.js';
import { EXIT, printResult } from './terminal.js';

interface DoctorFlags extends Pick<DiagnoseOptions, 'watch'> {
  for?: Use;
  strict?: boolean;
}

export function doctorCommand(): Command {
  return new Command('doctor')
    .description("explain what the server's settings mean for caching and dedup; exits with 1 on a problem")
    .addOption(new Option('--for <use>', 'judge the server for this use').choices(['cache', 'dedup', 'both']))
    .option('--watch <duration>', 'how long to watch for evictions (default: 1s)', toDuration)
    .option('--strict', 'exit with 1 on a warning too')
    .action(async (flags: DoctorFlags, command: Command) => {
      const diagnosis = await diagnose(targetOf(command), { use: flags.for, watch: flags.watch });
      printResult(command, diagnosis, diagnosis.nodes.flatMap(describeNode));
      const failing = flags.strict ? ['warning', 'problem'] : ['problem'];
      if (failing.includes(diagnosis.severity)) process.exitCode = EXIT.attention;
    });
}

function describeNode({ node, server, usedBytes, maxBytes, findings }: NodeDiagnosis): string[] {
  const limit = maxBytes === null ? '' : ` of ${formatBytes(maxBytes)}`;
  return [`${node}: ${server}, using ${formatBytes(usedBytes)}${limit}`, ...findings.map(describeFinding)];
}

function describeFinding({ severity, summary, cache, dedup, fix }: Finding): string {
  const details = [cache && `Cache: ${cache.meaning}`, dedup && `Dedup: ${dedup.meaning}`, fix && `Fix:   ${fix}`];
  return [`${severity.toUpperCase().padEnd(8)} ${summary}`, ...details.filter(Boolean)].join(`\n${' '.repeat(9)}`);
}
