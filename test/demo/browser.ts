import { existsSync } from 'node:fs';
import { delimiter, resolve } from 'node:path';
import { type Browser, chromium } from 'playwright-core';

/** Starts the browser that CHROMIUM names, or else the first one on PATH. */
export async function startBrowser(): Promise<Browser> {
  const { CHROMIUM, PATH = '' } = process.env;
  const names = CHROMIUM ? [CHROMIUM] : ['chromium', 'chromium-browser', 'google-chrome'];
  const executablePath = names
    .flatMap((name) => PATH.split(delimiter).map((dir) => resolve(dir, name)))
    .find(existsSync);
  if (!executablePath) {
    throw new Error(`No browser found (tried ${names.join(', ')}). Install Chromium, or set CHROMIUM to its path.`);
  }
  return chromium.launch({ executablePath, args: ['--disable-gpu', '--disable-quic'] });
}
