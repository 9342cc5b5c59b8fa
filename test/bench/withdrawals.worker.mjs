// The process of one way to withdraw.
import pg from 'pg';
import { serve } from './child.mjs';
import { profiled } from './profile.mjs';
import { WAYS } from './withdrawal-ways.mjs';
import { POOL_SIZE, USERS } from './workloads.mjs';

const BUSY_USER = 1;
const anyOtherUser = () => 2 + Math.floor(Math.random() * (USERS - 1));

let call;

async function keepCalling(callers, end, withdraw) {
  const tally = { done: 0, inTime: 0, timeouts: 0, times: [] };
  async function caller() {
    for (let asked; (asked = performance.now()) < end;) {
      const hasRun = await withdraw();
      const now = performance.now();
      tally.times.push(now - asked);
      tally[hasRun ? 'done' : 'timeouts']++;
      if (hasRun && now <= end) tally.inTime++;
    }
  }
  await Promise.all(Array.from({ length: callers }, caller));
  return tally;
}

async function run({ ms, callers, crowd = 0, crowdWorkMs }) {
  const end = performance.now() + ms;
  const tallies = await Promise.all([
    keepCalling(crowd, end, () => call(BUSY_USER, crowdWorkMs)),
    keepCalling(callers, end, () => call(anyOtherUser())),
  ]);
  return { crowd: tallies[0], users: tallies[1] };
}

serve({
  async open({ name, url, redis }) {
    // Its connections stay open while the others take their turns.
    const pool = new pg.Pool({ connectionString: url, max: POOL_SIZE, idleTimeoutMillis: 0 });
    call = await WAYS[name].open(pool, redis);
  },
  run: (job) => profiled(job.profile, () => run(job)),
});
