// Runs in each fresh app, beside readme.ts, which is the README's first example.
import { subscribe } from 'node:diagnostics_channel';
import { setTimeout as sleep } from 'node:timers/promises';
import { Controller, type INestApplication, Module, Param, Post } from '@nestjs/common';
import { Redis } from 'ioredis';
import {
  fromRequest,
  LOCK_CHANNELS,
  type LockEvent,
  LockParam,
  WithLock,
  WithUserAssetLock,
} from 'nestjs-distributed-lock';

const connect = () => {
  const { REDIS_HOST: host, REDIS_PORT: port, REDIS_PASSWORD: password } = process.env;
  return new Redis({ host, port: Number(port), password });
};

@Controller()
class Teller {
  private inside = 0;

  @Post('pay/:id')
  @WithUserAssetLock('id', { waitMs: 0 })
  async pay(@Param('id') id: string) {
    return { id };
  }

  @Post('report')
  @WithLock(fromRequest(() => 'report'))
  async report() {
    return {};
  }

  /** How many callers were inside at once, and what Redis held meanwhile. */
  @WithUserAssetLock('user', { waitMs: 20_000 })
  async visit(@LockParam('user') userId: number, redis: Redis) {
    this.inside++;
    const [mode] = await Promise.all([redis.hget(`lock:asset:${userId}`, 'mode'), sleep(2)]);
    return `${this.inside--} inside, ${mode}`;
  }
}

@Module({ controllers: [Teller] })
export class TellerModule {}

/** Reports what happened, and closes the app. `deposit` is the README's method. */
export async function exercise(app: INestApplication, deposit?: () => Promise<unknown>) {
  const redis = connect();
  await app.listen(0, '127.0.0.1');
  const url = await app.getUrl();
  const post = async (path: string) => (await fetch(url + path, { method: 'POST' })).status;

  const teller = app.get(Teller);
  const visits = await Promise.all([1, 2, 3, 4, 5].map(() => teller.visit(1, redis)));
  await redis.set('lock:asset:2', 'a rival', 'PX', 60_000);
  const statuses = [await post('/pay/1'), await post('/pay/2'), await post('/report')];

  const readmeKeys: string[] = [];
  subscribe(LOCK_CHANNELS.acquire, (event) => readmeKeys.push((event as LockEvent).key));
  await deposit?.();

  await app.close();
  const left = await redis.keys('lock:asset:*');
  await redis.quit();
  return { visits: [...new Set(visits)], statuses, readmeKeys, left };
}
