import { readFileSync, writeFileSync } from 'node:fs';
import { format, resolveConfig } from 'prettier';

const PAGE = new URL('../../docs/benchmarks.md', import.meta.url);
const CHART = new URL('../../docs/benchmarks.svg', import.meta.url);

/** Replaces what stands between `<!-- name -->` and `<!-- end -->` in the benchmarks page. */
export async function publishSection(name: string, text: string): Promise<void> {
  const section = new RegExp(`(<!-- ${name} -->)[^]*?(<!-- end -->)`);
  const page = readFileSync(PAGE, 'utf8').replace(section, (_, start, end) => `${start}\n\n${text}\n\n${end}`);
  writeFileSync(PAGE, await format(page, { ...(await resolveConfig(PAGE)), parser: 'markdown' }));
}

export function publishChart(svg: string): void {
  writeFileSync(CHART, svg);
}
