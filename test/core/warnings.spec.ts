import { afterEach, expect, it, jest } from '@jest/globals';
import { createLocks, MemoryLockStore } from 'nestjs-distributed-lock/core';

afterEach(() => void jest.useRealTimers());

it('a one-time warning that the rate limit left out is given at the next chance, and once', async () => {
  jest.useFakeTimers();
  const lines = [];
  const record = (line) => void lines.push(line);
  const logger = { warn: record, error: record };
  await using locks = createLocks({ store: new MemoryLockStore(), logger });
  const misuse = (label) => locks.withLocks(['a', 'b'], () => void locks.current(), { label });
  const given = () => lines.filter((line) => line.includes('Late.caller')).length;
  for (let i = 0; i < 10; i++) await misuse(`caller ${i}`);
  await misuse('Late.caller');
  expect(given()).toBe(0);

  jest.advanceTimersByTime(10_000);
  await misuse('Late.caller');
  await misuse('Late.caller');
  expect(given()).toBe(1);
});

it("so is a store's", async () => {
  jest.useFakeTimers();
  const lines = [];
  const record = (line) => void lines.push(line);
  let context;
  const store = { connect: (given) => new MemoryLockStore().connect((context = given)) };
  await using _locks = createLocks({ store, logger: { warn: record, error: record } });
  const warn = () => context.warnOnce('polling', 'Waiters poll.');
  for (let i = 0; i < 10; i++) context.logger.warn('An outage.');
  warn();
  expect(lines).not.toContain('Waiters poll.');

  jest.advanceTimersByTime(10_000);
  warn();
  warn();
  expect(lines.filter((line) => line === 'Waiters poll.')).toHaveLength(1);
});
