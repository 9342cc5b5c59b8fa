// One process of the system under test. It takes its orders from worker-process.mjs.
import { setTimeout as sleep } from 'node:timers/promises';
import { createLocks } from '../../../dist/esm/core.js';
import { gate } from '../../support/wait.mjs';
import { seeded } from './random.mjs';
import { COMMAND_TIMEOUT_MS, LEASE_MS, PREFIX } from './settings.mjs';
import { ToyLock } from './toy-lock.mjs';
import { LOOPS, Workload } from './workload.mjs';

const { name, seed, address, options, toy } = JSON.parse(process.argv[2]);
const random = seeded(`${seed}:${name}`);
const report = (message) => process.send(message);
const resumes = [];
const closing = gate();
let running = true;

const orders = {
  block: ({ ms }) => Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, ms),
  resume: (ticket) => running && resumes.push(workload.resume(ticket)),
  stop: () => (running = false),
  close: () => closing.open(),
};

async function openLocks() {
  const logger = { warn: () => {}, error: () => {} };
  return createLocks({
    ...(address.postgres ? { store: await postgresStore() } : address),
    ...options,
    keyPrefix: PREFIX,
    defaults: { leaseMs: LEASE_MS },
    maxWaiters: 1000,
    shutdownTimeoutMs: 5000,
    commandTimeoutMs: COMMAND_TIMEOUT_MS,
    logger,
  });
}

async function postgresStore() {
  const { PostgresLockStore } = await import('../../../dist/esm/postgres/index.js');
  return new PostgresLockStore({ connectionString: address.postgres });
}

async function repeat(kind) {
  for (;;) {
    await workload[kind]();
    await sleep(random.between(1, 20));
    if (!running) return;
  }
}

const locks = toy ? new ToyLock(address.redis, toy) : await openLocks();
const workload = new Workload({ name, locks, random, report });
const leadership = toy ? undefined : workload.lead();
const loops = Object.entries(toy ? LOOPS.mutex : LOOPS.everything);
process.on('message', (order) => orders[order.type](order));
report({ type: 'state', state: 'running' });
await Promise.all(loops.flatMap(([kind, n]) => Array.from({ length: n }, () => repeat(kind))));
await Promise.all([leadership?.stop(), ...resumes]);
report({ type: 'state', state: 'idle' });

await closing.promise;
await locks.close();
// With no connection or timer left, this lets the process end.
process.disconnect();
