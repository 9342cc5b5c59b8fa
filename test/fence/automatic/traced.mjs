// Books a deposit and an overtaken one with OpenTelemetry's instrumentation on, and prints what it saw.
import { createRequire } from 'node:module';
import { MySQL2Instrumentation } from '@opentelemetry/instrumentation-mysql2';
import { PgInstrumentation } from '@opentelemetry/instrumentation-pg';
import { NodeTracerProvider } from '@opentelemetry/sdk-trace-node';
import { createLocks } from '../../../dist/esm/core.js';

const [redis, url] = process.argv.slice(2);
const open = new Set();
const statements = [];
const processor = {
  onStart: (span) => open.add(span),
  onEnd(span) {
    open.delete(span);
    statements.push(span.attributes['db.query.text'] ?? span.attributes['db.statement']);
  },
};
const provider = new NodeTracerProvider({ spanProcessors: [processor] });
provider.register();
for (const Instrumentation of [PgInstrumentation, MySQL2Instrumentation]) {
  new Instrumentation().setTracerProvider(provider);
}
const require = createRequire(import.meta.url);
const pool = url.startsWith('postgres')
  ? new (require('pg').Pool)({ connectionString: url })
  : require('mysql2').createPool(url).promise();

const [a, b] = [1, 2].map(() => createLocks({ redis, database: pool }));
const add = () => pool.query('UPDATE accounts SET cents = cents + 1 WHERE id = 1');
const late = a.withLock('asset:1', async () => {
  await pool.query('SELECT 1');
  await b.forceUnlock('asset:1');
  await b.withLock('asset:1', add);
  await add();
});
const code = await late.catch((error) => error.code);
await Promise.all([a.close(), b.close()]);
await pool.end();
const isTraced = statements.some((sql) => sql?.startsWith('UPDATE accounts'));
console.log(JSON.stringify({ code, isTraced, open: open.size }));
