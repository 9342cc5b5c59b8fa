// The worker of the payout recipe, as a process. It tells its parent of each call to `pay`.
import { once } from 'node:events';
import { Worker } from 'bullmq';
import { createLocks } from 'nestjs-distributed-lock/core';
import { DataSource } from 'typeorm';
import { recipe, run } from './printed.mjs';

const { connection, url } = JSON.parse(process.argv[2]);
const database = await new DataSource({ type: 'postgres', url }).initialize();
const locks = createLocks({ redis: connection, database });

async function pay(payout) {
  process.send({ payout });
  await once(process, 'message');
}

const code = recipe('A payout that a worker finishes');
const { processPayout } = await run(code, { locks, database, pay });
await new Worker('jobs', processPayout, { connection }).waitUntilReady();
