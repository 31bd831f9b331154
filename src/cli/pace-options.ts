import type { Command } from 'commander';
import type { Duration } from '../common/options.js';

export function withPaceOptions(command: Command): Command {
  return command
    .option('--batch <count>', 'keys or elements per step (default: 500)', Number)
    .option('--pause <duration>', 'rest between steps, such as 20ms (default: 5ms)', toDuration);
}

export function toDuration(text: string): Duration {
  return /^\d+$/.test(text) ? Number(text) : text;
}
