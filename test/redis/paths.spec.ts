import { expect, test } from '@jest/globals';
import fc from 'fast-check';
import { encodeOperations } from '../../lib/stores/redis/operations.js';
import { SCRIPT } from '../../lib/stores/redis/script.generated.js';
import { useRedis } from './fixture.js';

const redis = useRedis();
const FUTURE = 4e12;
/** Ahead of the clock, so that both runs give out the same tokens. */
const COUNTER = 8e15;
const NO_PRECAUTIONS = JSON.stringify({ eviction: 'none' });

const queueOf = (key) => `queue:${key}`;
const key = fc.constantFrom('a', 'b', 'c', 'd');
const owner = fc.constantFrom('app:1', 'app:2');
const acquire = fc
  .tuple(owner, fc.constantFrom(0, 1), fc.constantFrom(100_000, 500_000), fc.string())
  .map(([who, waiting, ms, label]) => [
    'acquire',
    'write:1',
    0,
    waiting,
    1e5,
    1,
    who,
    ms,
    label,
    1,
  ]);
const request = fc.record({
  key,
  operation: fc.oneof(
    acquire,
    owner.map((who) => ['release', who]),
  ),
});
const foreignValue = key.chain((name) =>
  fc.constantFrom(
    ['set', name, 'text'],
    ['set', name, '1000000000000'],
    ['hset', name, 'app:1', '1'],
    ['hset', queueOf(name), 'other', `1 ${FUTURE} write:1 1 1 1`],
    ['hset', queueOf(name), 'dead', '1 1 write:1 1 1 1'],
  ),
);

/** Any argument for the precautions sends a batch the full way. */
async function run(values, batches, precautions) {
  const { client } = redis;
  await client.flushall();
  await client.set('counter', COUNTER);
  for (const command of values) await client.call(...command).catch(() => {});
  const replies = [];
  for (const batch of batches) {
    const keys = [...batch.flatMap(({ key }) => [key, queueOf(key)]), 'counter'];
    const rest = [];
    const letters = encodeOperations(batch, rest);
    const args = [letters, precautions, '', 'wake:app', ...rest];
    replies.push(...[await client.eval(SCRIPT, keys.length, ...keys, ...args)].flat());
  }
  const data = {};
  for (const name of await client.keys('*')) {
    const value = await client.hgetall(name).catch(() => client.get(name));
    data[name] = [value, Math.round((await client.pttl(name)) / 100_000)];
  }
  const outcomes = replies.map((reply) => (Array.isArray(reply) ? 'refused' : reply));
  // The paths may number a batch's grants in another order, and the clock moves between the runs.
  const text = JSON.stringify([
    outcomes,
    Object.entries(data).sort(([a], [b]) => a.localeCompare(b)),
  ]);
  const tokens = [...new Set(text.match(/8\d{15}/g))].sort();
  return [tokens, text.replace(/8\d{15}/g, 'token').replace(/\b[1-3]\d{12}\b/g, 'time')];
}

test('the short and the full path give the same answers and leave the same data', async () => {
  const batches = fc.array(fc.array(request, { minLength: 1, maxLength: 4 }), { maxLength: 5 });
  await fc.assert(
    fc.asyncProperty(fc.array(foreignValue, { maxLength: 2 }), batches, async (...input) => {
      expect(await run(...input, '')).toEqual(await run(...input, NO_PRECAUTIONS));
    }),
    { numRuns: 150 },
  );
});
