import { describe, expect, it } from '@jest/globals';
import { planFaults, WORKER_FAULTS } from './checker/faults.mjs';
import { History } from './checker/history.mjs';
import { audit } from './checker/ledger.mjs';
import { LEASE_MS } from './checker/settings.mjs';
import { verify } from './checker/verify.mjs';

const WRITE = { access: 'write', limit: 1, weight: 1 };
const READ = { access: 'read', limit: null, weight: 1 };
const pool = (weight) => ({ access: 'write', limit: 4, weight });

/** Granted at `from`, unless `token` says otherwise. Both clocks read the same here. */
const hold = (from, until, more = {}) => ({
  key: 'k',
  from,
  until,
  token: from * 1000,
  mode: WRITE,
  ...more,
});
const dataLoss = (at, keys = ['k']) => ({ keys, from: at, to: at, wallFrom: at, wallTo: at });

function broken({ holds = [], ...rest }) {
  const history = Object.assign(new History(), rest, { holds: new Map(holds.entries()) });
  return verify(history).violations.map(({ rule }) => rule);
}

describe("the checker's rules", () => {
  it.each([
    ['two writers', [hold(10, 30), hold(20, 40)], 'overlap'],
    ['a writer among readers', [hold(10, 30, { mode: READ }), hold(20, 40)], 'overlap'],
    ['a reader under a writer', [hold(10, 30), hold(20, 40, { mode: READ })], 'overlap'],
    [
      'weights past the limit',
      [2, 1, 2].map((w, i) => hold(10 + i, 30, { mode: pool(w) })),
      'overlap',
    ],
    ['a falling token', [hold(10, 20), hold(30, 40, { token: 1 })], 'token'],
    ['a repeated token', [hold(10, 20), hold(30, 40, { token: 10_000 })], 'token'],
    [
      'a ticket that is resumed twice',
      [
        hold(10, 20, { issues: 't' }),
        hold(30, 40, { resumes: 't' }),
        hold(50, 60, { resumes: 't' }),
      ],
      'hand-over',
    ],
    [
      'a stranger between a hand-over and its resume',
      [hold(10, 20, { issues: 't' }), hold(30, 40), hold(50, 60, { resumes: 't' })],
      'hand-over',
    ],
    [
      'two runs in a window',
      [10, 90].map((t) => hold(t, t + 5, { askedAt: t, windowMs: 100 })),
      'run-once',
    ],
  ])('refuse %s', (_, holds, rule) => {
    expect(broken({ holds })).toEqual([rule]);
  });

  it.each([
    ['writers in turn', [hold(10, 20), hold(20, 40)]],
    ['writers of different keys', [hold(10, 30), hold(20, 40, { key: 'other' })]],
    ['a hand-over', [hold(10, 20, { issues: 't' }), hold(30, 40, { resumes: 't' })]],
    ['readers together', [hold(10, 30, { mode: READ }), hold(20, 40, { mode: READ })]],
    ['weights up to the limit', [1, 3].map((w, i) => hold(10 + i, 30, { mode: pool(w) }))],
    ['runs a window apart', [10, 110].map((t) => hold(t, t + 5, { askedAt: t, windowMs: 100 }))],
  ])('accept %s', (_, holds) => {
    expect(broken({ holds })).toEqual([]);
  });

  it.each([
    ['late', { overrunMs: 100 }],
    ['false busy', { kind: 'own', outcome: 'LOCK_TIMEOUT' }],
    ['false success', { sawLoss: true }],
    ['unknown error', { outcome: 'TypeError' }],
  ])('report a call as %s', (rule, call) => {
    expect(broken({ calls: [{ kind: 'hot', outcome: 'ok', overrunMs: 0, ...call }] })).toEqual([
      rule,
    ]);
  });
});

describe("the ledger's audit", () => {
  function rules({ outcome, stored, killed = [] as string[] }) {
    const bookings = outcome ? [{ id: 'w0.1:7', outcome, entries: 2 }] : [];
    const history = Object.assign(new History(), { bookings, killed: new Set(killed) });
    return audit(history, [{ call: 'w0.1:7', count: stored }], []).map(({ rule }) => rule);
  }

  it.each([
    ['false answer', { outcome: 'ok', stored: 1 }],
    ['false answer', { outcome: 'LOCK_STALE', stored: 1 }],
    ['false answer', { outcome: 'LOCK_LOST', stored: 2 }],
    ['unknown error', { outcome: 'TypeError', stored: 0 }],
    ['no answer', { outcome: undefined, stored: 1, killed: ['w0.2'] }],
  ])('reports %s for %j', (rule, call) => {
    expect(rules(call)).toEqual([rule]);
  });
});

describe('a loss of data', () => {
  it('excuses an overlap of a grant from before it with one from after it', () => {
    expect(broken({ holds: [hold(10, 50), hold(30, 60)], dataLosses: [dataLoss(20)] })).toEqual([]);
  });

  it.each([
    ['on another shard', [hold(10, 50), hold(30, 60)], dataLoss(20, ['other'])],
    ['before both grants', [hold(10, 50), hold(30, 60)], dataLoss(5)],
    ['after both grants', [hold(10, 50), hold(30, 60)], dataLoss(40)],
    ['more than a lease earlier', [hold(10, 5000), hold(30 + LEASE_MS, 5000)], dataLoss(20)],
    ['when two later grants clash too', [hold(10, 50), hold(30, 60), hold(40, 60)], dataLoss(20)],
  ])('excuses nothing %s', (_, holds, loss) => {
    expect(broken({ holds, dataLosses: [loss] })).toEqual(['overlap']);
  });
});

describe('a seed', () => {
  it('repeats its schedule, which has every kind of fault', () => {
    const kinds = Object.keys(WORKER_FAULTS);
    const plan = (seed) => planFaults(seed, kinds, kinds.length, 4);

    expect(plan('a')).toEqual(plan('a'));
    expect(plan('a')).not.toEqual(plan('b'));
    expect(new Set(plan('a').map(({ kind }) => kind))).toEqual(new Set(kinds));
  });
});

it.each([
  [5, ['run-once']],
  [88, []],
  [95, ['run-once']],
])('a loss of data at %d excuses a second run only if it came between the two', (at, rules) => {
  const run = (askedAt, from) =>
    hold(from, from + 2, { askedAt, token: askedAt * 1000, windowMs: 100 });
  expect(broken({ holds: [run(10, 11), run(85, 90)], dataLosses: [dataLoss(at)] })).toEqual(rules);
});
