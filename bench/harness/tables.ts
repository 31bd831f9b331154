import type { Standing } from './race.js';
import { isMissed, type Verdict } from './verdicts.js';

export type Row = Record<string, string | number>;

/** Three significant digits. */
export function figure(value: number): string {
  return value.toLocaleString('en', { maximumSignificantDigits: 3 });
}

const rate = ({ perSecond, spread }: Standing): string => `${figure(perSecond)} ±${Math.round(spread * 100)}%`;
const cpu = ({ nodeUs, redisUs }: Standing): string =>
  figure(nodeUs) + (redisUs > nodeUs / 50 ? ` + ${figure(redisUs)}` : '');

export function outcomeOf(standing: Standing): Row {
  const { remark } = standing;
  return {
    'Calls/s': rate(standing),
    'CPU µs': cpu(standing),
    ...(remark && { Outcome: remark }),
  };
}

export function verdictRow(verdict: Verdict): Row {
  const { path, ours, rival, ratio, atLeast } = verdict;
  return {
    Path: path,
    'Calls/s': rate(ours),
    'CPU µs': cpu(ours),
    Against: rival.contender,
    'Its calls/s': rate(rival),
    'Its CPU µs': cpu(rival),
    Ratio: `**${figure(ratio)}×**`,
    ...(atLeast && { Target: `${atLeast}×${isMissed(verdict) ? ', missed' : ''}` }),
  };
}

export function markdown(rows: Row[]): string {
  const columns = [...new Set(rows.flatMap(Object.keys))];
  const line = (cells: unknown[]): string => `| ${cells.join(' | ')} |`;
  return [
    line(columns),
    line(columns.map(() => '---')),
    ...rows.map((row) => line(columns.map((column) => row[column] ?? ''))),
  ].join('\n');
}
