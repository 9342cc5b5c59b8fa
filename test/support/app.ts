import 'reflect-metadata';
import { Test } from '@nestjs/testing';
import { DistributedLockModule, LockService } from 'nestjs-distributed-lock';

/** Boots a Nest app with the module. `logs` collects its warnings and errors. */
export async function startApp(options, { providers = [], imports = [] }: any = {}) {
  const logs: string[] = [];
  const record = (message) => void logs.push(String(message));
  const app = await Test.createTestingModule({
    imports: [DistributedLockModule.forRoot(options), ...imports],
    providers,
  })
    .setLogger({ log() {}, warn: record, error: record })
    .compile();
  await app.init();
  return { app, locks: app.get(LockService), logs };
}
