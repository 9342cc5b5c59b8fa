// For the app's own jest, with no configuration and no flags.
const { Test } = require('@nestjs/testing');
const { DatabaseModule } = require('./dist/database.js');
const { AppModule, WalletService } = require('./dist/readme.js');
const { exercise, TellerModule } = require('./dist/scenario.js');

test('the wallet locks', async () => {
  const imports = [AppModule, DatabaseModule, TellerModule];
  const module = await Test.createTestingModule({ imports }).compile();
  const app = module.createNestApplication();
  const report = await exercise(app, () => app.get(WalletService).deposit(42, 5));
  expect(report).toEqual(JSON.parse(process.env.EXPECTED));
}, 60_000);
