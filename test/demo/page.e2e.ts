import { once } from 'node:events';
import { createServer } from 'node:http';
import type { AddressInfo } from 'node:net';
import { join } from 'node:path';
import { afterAll, afterEach, beforeAll, beforeEach, describe, expect, jest, test } from '@jest/globals';
import type { Browser, Page } from 'playwright-core';
import request from 'supertest';
import { WAVE_SIZE, WAVES } from '../../sample-app/src/demo/plans.js';
import { LOOPBACK, type RedisServer, startRedis } from '../support/redis-server.js';
import { eventually } from '../support/wait.js';
import { startBrowser } from './browser.js';
import { type ShopProcess, startShop } from './shop-process.js';

const REQUESTS = WAVES * WAVE_SIZE;
/** A folder that gets a picture of each finished flood. */
const { SCREENSHOTS } = process.env;

jest.setTimeout(180_000);

let browser: Browser;
beforeAll(async () => void (browser = await startBrowser()));
afterAll(() => browser?.close());

describe.each(['embedded', 'redis'])('the demo page, %s', (backend) => {
  let redis: RedisServer | undefined;
  let shop: ShopProcess;
  let page: Page;
  let complaints: string[];

  const stats = async () => (await request(shop.url).get('/stats')).body;
  const start = (flood: string, on = page) => on.click(`[data-flood=${flood}]`);
  const outcome = (on = page) => on.locator('#status:is([data-state=done], [data-state=failed])').innerText();
  const pointsOf = (canvas: string): Promise<number[][]> =>
    page.evaluate(`Chart.getChart('${canvas}').data.datasets.map(({ data }) => data.map(({ y }) => y))`);
  const underWay = () => page.locator('#status', { hasText: 'flooding Naive' }).waitFor();

  async function totalsOf(side: string) {
    const cells = await page.locator(`#${side} td`).allInnerTexts();
    const [requests, queries, peak, median, p99, failed] = cells.map((text) => parseInt(text.replaceAll(',', '')));
    return { requests: requests!, queries: queries!, peak: peak!, median: median!, p99: p99!, failed: failed! };
  }

  /** Runs a flood to its end, and checks what holds for all three. */
  async function flood(name: string) {
    const before = await stats();
    await start(name);
    await underWay();
    expect((await pointsOf('queries')).map((points) => points.length > 0)).toEqual([true, false]);
    expect(await page.locator('button:enabled').count()).toBe(0);
    expect(await outcome()).toContain('queries without Cachewall');
    if (SCREENSHOTS) await page.screenshot({ path: join(SCREENSHOTS, `${backend}-${name}.png`), fullPage: true });

    const [naive, walled] = [await totalsOf('naive'), await totalsOf('cachewall')];
    for (const side of [naive, walled]) expect(side).toMatchObject({ requests: REQUESTS, failed: 0 });
    const charted = (await pointsOf('queries')).map((points) => points.reduce((sum, count) => sum + count));
    expect(charted).toEqual([naive.queries, walled.queries]);
    expect((await pointsOf('latency')).flat().filter((ms) => ms > 0)).toHaveLength(2 * WAVES);
    // The database's own count also has the warm-up and the first fill of each side.
    const uncharted = (await stats()).databaseQueries - before.databaseQueries - naive.queries - walled.queries;
    expect(uncharted).toBeGreaterThanOrEqual(0);
    expect(uncharted).toBeLessThanOrEqual(12 * WAVE_SIZE);
    expect(complaints).toEqual([]);
    return { naive, walled };
  }

  beforeAll(async () => {
    if (backend === 'redis') redis = await startRedis();
    shop = await startShop(redis?.url);
    await eventually(async () => expect((await stats()).cache.caches.offers.filter.mirrored).toBe(true));
  });
  afterAll(async () => {
    await shop?.stop();
    await redis?.stop();
  });
  beforeEach(async () => {
    complaints = [];
    page = await browser.newPage({ viewport: { width: 1160, height: 760 } });
    page.setDefaultTimeout(90_000);
    page.on('pageerror', (error) => complaints.push(error.message));
    page.on('console', (message) => message.type() === 'error' && complaints.push(message.text()));
    page.on('request', (sent) => sent.url().startsWith(`${shop.url}/`) || complaints.push(sent.url()));
    await page.goto(shop.url);
  });
  afterEach(() => page?.close());

  test('penetration: every unknown id reaches the database, unless Cachewall is in the way', async () => {
    const { naive, walled } = await flood('penetration');
    expect(naive.queries).toBe(REQUESTS);
    expect(walled.queries).toBeLessThan(REQUESTS / 100);
  });

  test('breakdown: an expiry costs the naive route a crowd of queries, and Cachewall one', async () => {
    const { naive, walled } = await flood('breakdown');
    expect(naive.peak).toBeGreaterThan(10);
    expect(walled.peak).toBeLessThanOrEqual(2);
    expect(walled.queries).toBeGreaterThan(0);
  });

  test('avalanche: both sides reload every entry, Cachewall over more waves', async () => {
    const { naive, walled } = await flood('avalanche');
    expect(Math.min(naive.queries, walled.queries)).toBeGreaterThanOrEqual(WAVE_SIZE);
    const [naiveWaves, walledWaves] = (await pointsOf('queries')).map((points) => points.filter(Boolean).length);
    expect(walledWaves).toBeGreaterThan(naiveWaves!);
  });

  if (backend === 'embedded') {
    test('fits a phone', async () => {
      await page.setViewportSize({ width: 375, height: 700 });
      await eventually(async () => expect(await page.evaluate('document.documentElement.scrollWidth')).toBe(375));
      if (SCREENSHOTS) await page.screenshot({ path: join(SCREENSHOTS, 'phone.png'), fullPage: true });
    });

    test("cannot be started by another site's page", async () => {
      const site = createServer((_, response) => response.setHeader('content-type', 'text/html').end('<p>Elsewhere'));
      await once(site.listen(0, LOOPBACK), 'listening');
      try {
        await page.goto(`http://${LOOPBACK}:${(site.address() as AddressInfo).port}`);
        await page.setContent(`<form method="post" action="${shop.url}/demo/floods/penetration"><button>Go</button>`);
        const [reply] = await Promise.all([page.waitForResponse(/floods/), page.click('button')]);
        expect(reply.status()).toBe(403);
      } finally {
        site.close().closeAllConnections();
      }
    });
  }

  test('tells a second visitor that a flood is running, and the first that the app shut down', async () => {
    const second = await browser.newPage();
    await second.goto(shop.url);
    await start('penetration');
    await underWay();
    await start('breakdown', second);
    expect(await outcome(second)).toBe('Stopped: A flood is already running');
    await second.close();

    expect(await shop.stop()).not.toBe('SIGKILL');
    expect(await outcome()).toBe('Stopped: The app is shutting down');
    expect(await page.locator('button:enabled').count()).toBe(3);
  });
});
