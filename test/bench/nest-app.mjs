import { createRequire } from 'node:module';

// murlock installs a Nest of its own in this folder. The library must get the project's.
const fromProject = createRequire(new URL('../../package.json', import.meta.url));
const { Module } = fromProject('@nestjs/common');
const { NestFactory } = fromProject('@nestjs/core');
const { DistributedLockModule, LockService, WithUserAssetLock } =
  fromProject('nestjs-distributed-lock');

class Wallet {
  // Not `async`: `withLock` gets the bare body too, so only the decorator makes the difference.
  update(userId, body) {
    return body();
  }
}
const update = Object.getOwnPropertyDescriptor(Wallet.prototype, 'update');
Object.defineProperty(
  Wallet.prototype,
  'update',
  Reflect.decorate([WithUserAssetLock('userId')], Wallet.prototype, 'update', update),
);

/**
 * The built library in a real Nest application, with every option at its default but `options`.
 * `pool` is a provider, where the module finds it as it finds an app's database client.
 */
export async function startApp(address, { pool, ...options } = {}) {
  const locks = DistributedLockModule.forRoot({ ...storeAt(address), ...options });
  const providers = pool ? [Wallet, { provide: 'POOL', useValue: pool }] : [Wallet];
  class BenchModule {}
  Module({ imports: [locks], providers })(BenchModule);
  const app = await NestFactory.createApplicationContext(BenchModule, {
    logger: ['warn', 'error'],
  });
  return { app, locks: app.get(LockService), wallet: app.get(Wallet) };
}

function storeAt(address) {
  if (!address.postgres) return { redis: address };
  const { PostgresLockStore } = fromProject('nestjs-distributed-lock/postgres');
  return { store: new PostgresLockStore({ connectionString: address.postgres }) };
}
