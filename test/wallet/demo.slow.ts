import { join } from 'node:path';
import { afterAll, beforeAll, expect, it } from '@jest/globals';
import { chromium } from 'playwright-core';
import { findOrInstall, onPath } from '../support/debian.mjs';
import { postgresPrograms, startPostgres } from '../support/postgres.mjs';
import { startRedis } from '../support/redis-server.mjs';
import { killWallets, startWallet } from './wallet-process.mjs';

postgresPrograms();
const executablePath = join(
  findOrInstall('chromium', () => onPath('chromium')),
  'chromium',
);
const requested = [];
const errors = [];
let postgres, redis, wallet, browser, page;

beforeAll(async () => {
  [postgres, redis] = await Promise.all([startPostgres(), startRedis()]);
  const database = await postgres.createDatabase();
  [wallet, browser] = await Promise.all([
    startWallet({ REDIS_URL: redis.url, DATABASE_URL: database.url }),
    chromium.launch({ executablePath }),
  ]);
  page = await browser.newPage({ viewport: { width: 1200, height: 760 }, deviceScaleFactor: 1.5 });
  page.on('request', (request) => requested.push(request.url()));
  page.on('pageerror', (error) => errors.push(error.message));
  page.on('console', (message) => message.type() === 'error' && errors.push(message.text()));
});

afterAll(async () => {
  await browser?.close();
  await killWallets();
  await Promise.all([postgres.stop(), redis.stop()]);
});

async function fire(deposits) {
  await page.getByLabel('Deposits').fill(String(deposits));
  await page.getByRole('button').click();
  await page.waitForSelector('button:enabled');
}

async function figures(section) {
  const texts = await page.locator(`${section} dd`).allTextContents();
  const [expected, actual, lost] = texts.map((text) => Number(text.replaceAll(/[$,]/g, '')));
  return { expected, actual, lost };
}

const bars = (selector) =>
  page
    .locator(selector)
    .evaluateAll((all) => all.map((bar) => bar.getBoundingClientRect().toJSON()));

it('shows money lost without the lock, and none with it, as soon as it opens', async () => {
  await page.goto(wallet.url);
  await page.waitForSelector('#locked li');

  expect(await figures('#locked')).toEqual({ expected: 160, actual: 160, lost: 0 });
  const { expected, actual, lost } = await figures('#unlocked');
  expect([expected, actual + lost]).toEqual([160, 160]);
  expect(lost).toBeGreaterThan(0);
  expect(await page.locator('#unlocked .overwrite').count()).toBeGreaterThan(0);

  expect(errors).toEqual([]);
  expect(new Set(requested.map((url) => new URL(url).origin))).toEqual(new Set([wallet.url]));
});

it('shows a deposit that is sent three times being booked once', async () => {
  expect(await figures('#repeated')).toEqual({ expected: 10, actual: 10, lost: 0 });
  const answers = await page.locator('#repeated li .note').allTextContents();
  expect(answers).toEqual(['$0 → $10', 'same answer', 'same answer']);
});

it("draws each request's wait, and then its hold, which overlaps no other", async () => {
  await fire(16);
  if (process.env.SCREENSHOT)
    await page.screenshot({ path: process.env.SCREENSHOT, fullPage: true });
  const [waits, holds] = [await bars('#locked .wait'), await bars('#locked .hold')];
  expect([waits.length, holds.length]).toEqual([16, 16]);
  for (const [i, hold] of holds.entries()) {
    expect(hold.width).toBeGreaterThan(1);
    expect(hold.left).toBeCloseTo(waits[i].right, 0);
    if (i > 0) expect(hold.left).toBeGreaterThan(holds[i - 1].right - 0.5);
  }
});

it('shows the requests that gave up waiting, and expects no money of them', async () => {
  // A hundred holds of 25 ms can't fit in the wait of 2 s.
  await fire(100);
  const timedOut = await page.locator('#locked').getByText('timed out').count();
  expect(timedOut).toBeGreaterThan(0);
  const expected = (100 - timedOut) * 10;
  expect(await figures('#locked')).toEqual({ expected, actual: expected, lost: 0 });
});

it('says so, and shows no old result, when Redis is down', async () => {
  await redis.kill();
  await fire(2);
  expect(await page.getByRole('alert').textContent()).toMatch(/^The burst failed: \w/);
  expect(await page.locator('dd').count()).toBe(0);
});
