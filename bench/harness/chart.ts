import { figure } from './tables.js';
import { isMissed, type Verdict } from './verdicts.js';

const [LABELS, PLOT, ROW, TOP] = [470, 400, 22, 44];
const TICKS = [0.25, 0.5, 1, 2, 5, 10, 25];
const [LEAST, MOST] = [TICKS[0]!, TICKS.at(-1)!];

const xOf = (ratio: number): number =>
  Math.round(LABELS + (PLOT * Math.log(Math.min(Math.max(ratio, LEAST), MOST) / LEAST)) / Math.log(MOST / LEAST));

/** The ratios as bars from 1×, on a log scale, with a mark at each target. */
export function chart(verdicts: Verdict[]): string {
  const [width, height] = [LABELS + PLOT + 70, TOP + verdicts.length * ROW + 10];
  const grid = TICKS.map(
    (tick) => `<path d="M${xOf(tick)} ${TOP - 4}V${height - 8}" stroke="${tick === 1 ? '#444' : '#ddd'}"/>
<text x="${xOf(tick)}" y="${TOP - 8}" text-anchor="middle">${tick}×</text>`,
  );
  const bars = verdicts.map((verdict, at) => {
    const { path, rival, ratio, atLeast } = verdict;
    const [y, from, to] = [TOP + at * ROW, Math.min(xOf(1), xOf(ratio)), Math.max(xOf(1), xOf(ratio))];
    const colour = isMissed(verdict) ? '#d9822b' : atLeast ? '#2a7f62' : '#8a94a0';
    return `<text x="${LABELS - 10}" y="${y + 13}" text-anchor="end">${path} <tspan fill="#777">vs ${rival.contender}</tspan></text>
<rect x="${from}" y="${y + 2}" width="${to - from + 1}" height="14" fill="${colour}"/>
${atLeast ? `<path d="M${xOf(atLeast)} ${y}v18" stroke="#000" stroke-width="2"/>` : ''}
<text x="${LABELS + PLOT + 10}" y="${y + 13}">${figure(ratio)}×</text>`;
  });
  return `<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 ${width} ${height}" font-family="sans-serif" font-size="12">
<rect width="${width}" height="${height}" fill="#fff"/>
<text x="10" y="16">Cachewall's throughput over the rival's. The black mark is the target; orange bars miss it.</text>
${[...grid, ...bars].join('\n')}
</svg>
`;
}
