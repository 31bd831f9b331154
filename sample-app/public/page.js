import { LiveChart } from './charts.js';

const all = (selector) => [...document.querySelectorAll(selector)];
const buttons = all('[data-flood]');
const rows = all('tbody tr');
const columns = all('[data-total]').map(({ dataset }) => dataset.total);
const [queryChart, latencyChart] = all('canvas').map((canvas) => new LiveChart(canvas, rows));

const sum = (numbers) => numbers.reduce((total, number) => total + number, 0);
const whole = (number) => Math.round(number).toLocaleString('en');
const percentile = (numbers, share) => numbers.toSorted((a, b) => a - b)[Math.ceil(numbers.length * share) - 1];

function totalsOf(samples) {
  const latencies = samples.flatMap(({ latenciesMs }) => latenciesMs);
  const queries = samples.map((sample) => sample.queries);
  return {
    requests: whole(latencies.length),
    queries: whole(sum(queries)),
    peak: whole(Math.max(...queries)),
    median: `${whole(percentile(latencies, 0.5))} ms`,
    p99: `${whole(percentile(latencies, 0.99))} ms`,
    failed: whole(sum(samples.map(({ failed }) => failed))),
  };
}

function showTotals(row, totals = {}) {
  columns.forEach((name, at) => ((row.cells[at + 1] ?? row.insertCell()).textContent = totals[name] ?? '–'));
}

function say(state, text) {
  const status = document.getElementById('status');
  status.dataset.state = state;
  // A screen reader would repeat even an unchanged text.
  if (status.textContent !== text) status.textContent = text;
  for (const button of buttons) button.disabled = state === 'running';
}

async function* samplesOf(flood) {
  const response = await fetch(`demo/floods/${flood}`, { method: 'POST' });
  if (!response.ok) throw new Error((await response.json()).message);
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  let unfinished = '';
  for (let chunk = await reader.read(); !chunk.done; chunk = await reader.read()) {
    const lines = (unfinished + chunk.value).split('\n');
    unfinished = lines.pop();
    yield* lines.map((line) => JSON.parse(line));
  }
}

async function run(chosen) {
  const title = chosen.parentElement.querySelector('h2').textContent;
  const seen = { naive: [], cachewall: [] };
  for (const button of buttons) button.ariaCurrent = String(button === chosen);
  for (const chart of [queryChart, latencyChart]) chart.clear();
  for (const row of rows) showTotals(row);
  say('running', `${title}: warming up…`);
  for await (const sample of samplesOf(chosen.dataset.flood)) {
    if (sample.error) throw new Error(sample.error);
    const row = document.getElementById(sample.side);
    seen[sample.side].push(sample);
    queryChart.add(sample.side, sample.seconds, sample.queries);
    latencyChart.add(sample.side, sample.seconds, percentile(sample.latenciesMs, 0.95));
    showTotals(row, totalsOf(seen[sample.side]));
    say('running', `${title}: flooding ${row.cells[0].textContent}…`);
  }
  const [naive, walled] = [totalsOf(seen.naive), totalsOf(seen.cachewall)];
  const counts = `${naive.queries} queries without Cachewall and ${walled.queries} with it`;
  say('done', `${title}: ${counts}. The worst wave sent ${naive.peak} against ${walled.peak}.`);
}

for (const row of rows) showTotals(row);
for (const button of buttons) {
  button.addEventListener('click', () => run(button).catch((error) => say('failed', `Stopped: ${error.message}`)));
}
