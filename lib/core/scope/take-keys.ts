import type { Lease } from '../lease/lease.js';
import type { Call } from './call.js';
import { joinWaitingHolders } from './reentry.js';

/** With more keys than this, asking for one after another would take too many round trips. */
const FEW_KEYS = 8;
const MAX_KEYS_AT_ONCE = 128;

/** Waits for a call's keys in their order, and gives the last one's lease. */
export function takeKeys(call: Call): Promise<Lease> {
  return call.mayJoinLater ? joinAndTake(call) : takeInOrder(call);
}

async function joinAndTake(call: Call): Promise<Lease> {
  await joinWaitingHolders(call);
  for (const hold of call.holds) hold.publishWait();
  return takeInOrder(call);
}

function takeInOrder(call: Call): Promise<Lease> {
  return call.holds.length === 1 ? call.holds[0]!.wait() : takeSeveral(call);
}

async function takeSeveral(call: Call): Promise<Lease> {
  const { holds } = call;
  let batchSize = MAX_KEYS_AT_ONCE;
  for (const [i, hold] of holds.entries()) {
    if (hold.lease) continue;
    hold.take(await hold.wait());
    if (holds.length - i <= FEW_KEYS) continue;
    // What follows a busy key is given back, so where many are busy, fewer are tried.
    const kept = await takeFreeKeys(call, i + 1, batchSize);
    batchSize = Math.min(2 * kept + 2, MAX_KEYS_AT_ONCE);
  }
  return holds.at(-1)!.lease!;
}

/** Tries the next keys together. It keeps only those before the first miss, which keeps the order. */
async function takeFreeKeys(call: Call, from: number, count: number): Promise<number> {
  const holds = call.holds.slice(from, from + count);
  const firstNested = holds.findIndex((hold) => !hold.isRoot);
  if (firstNested >= 0) holds.length = firstNested;
  const once = {
    settings: { ...call.settings, waitMs: 0 },
    deadline: Math.min(performance.now(), call.deadline),
    isUnderLock: call.isUnderLock,
  };
  const { queues } = call.runtime;
  const tries = await Promise.allSettled(holds.map(async ({ key }) => queues.wait(key, once)));
  let kept = 0;
  for (const [i, attempt] of tries.entries()) {
    if (attempt.status === 'rejected') continue;
    if (kept < i) void attempt.value.release(() => true);
    else holds[kept++]!.take(attempt.value);
  }
  return kept;
}
