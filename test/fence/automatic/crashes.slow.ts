import { fork } from 'node:child_process';
import { once } from 'node:events';
import { fileURLToPath } from 'node:url';
import { expect, it } from '@jest/globals';
import { CLIENTS } from './clients.js';
import { postgres } from './servers.js';
import { outcomeOf, useStage } from './stage.js';

const stage = useStage(postgres);
const WORKER = fileURLToPath(new URL('dying-worker.mjs', import.meta.url));

async function startWorker() {
  const worker = fork(WORKER, [stage.redis.url, stage.server.url], { execArgv: [] });
  const died = once(worker, 'exit').then(() => ['died']);
  const next = async () => (await Promise.race([once(worker, 'message'), died]))[0];
  expect(await next()).toBe('ready');
  return { worker, send: (message) => (worker.send(message), next()) };
}

it('books each request once, whichever step its process is killed at', async () => {
  await stage.server.query('CREATE TABLE entries (id text)');
  const client = await CLIENTS.pg(stage.server, 1);
  const { locks, close } = await stage.boot(client.provider);
  const survivor = await startWorker();
  const answers = new Set();
  const ids: string[] = [];
  for (let dieAt = 0, first = 'died'; first === 'died'; dieAt++) {
    const id = `request ${dieAt}`;
    ids.push(id);
    const { worker, send } = await startWorker();
    first = await send({ id, dieAt });
    worker.kill('SIGKILL');
    // In place of waiting for the dead holder's lease.
    expect(await outcomeOf(locks.forceUnlock('asset:1'))).toBe('done');
    answers.add((await survivor.send({ id, dieAt: -1 })).replace(id, 'it'));
  }
  survivor.worker.kill('SIGKILL');
  await close().then(client.close);

  const entries = await stage.server.query('SELECT id FROM entries');
  expect(entries.map(({ id }) => id)).toEqual(ids);
  expect(await stage.cents()).toBe(ids.length);
  expect(answers).toEqual(new Set(['booked it', 'LOCK_REPEATED']));
}, 180_000);
