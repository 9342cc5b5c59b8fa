import { randomUUID } from 'node:crypto';
import { setTimeout as sleep } from 'node:timers/promises';
import { OUTDATED } from '../stores/postgres/boot.js';
import { Link } from '../stores/postgres/link.js';
import { CURRENT, has } from '../stores/postgres/schema/schema.js';
import { type PostgresSettings, resolvePostgresSettings } from '../stores/postgres/settings.js';
import { WakeUps } from '../stores/postgres/wake-ups.js';
import type { CommandContext } from './invocation.js';
import type { Finding } from './primary-checks.js';

interface Facts {
  isCurrent: boolean;
  isNeon: boolean;
  fsync: boolean;
  autovacuum: boolean;
  isOwner: boolean;
  size: string;
  standbys: number;
  synchronous: string;
}

type Verdict = Pick<Finding, 'status' | 'detail'>;

const ok = (detail: string): Verdict => ({ status: 'ok', detail });
const warn = (detail: string): Verdict => ({ status: 'warn', detail });

/** What `doctor` asks of PostgreSQL beyond taking a lock. This file loads pg. */
export async function checkPostgres(context: CommandContext): Promise<Finding[]> {
  const settings = resolvePostgresSettings({
    connectionString: context.flags.url ?? process.env.LOCK_DATABASE_URL,
    schema: process.env.LOCK_DATABASE_SCHEMA,
  });
  const timeoutMs = context.settings.commandTimeoutMs;
  const link = new Link(settings);
  try {
    const facts = JSON.parse(
      await link.query(factsOf(settings), settings.connectTimeoutMs),
    ) as Facts;
    return [
      { check: 'tables', ...(facts.isCurrent ? ok('They are up to date.') : warn(OUTDATED)) },
      { check: 'persistence', ...persistence(facts) },
      { check: 'replicas', ...replicas(facts) },
      { check: 'vacuum', ...vacuum(facts) },
      ...wakeUps(await hears(settings, link, timeoutMs)),
    ];
  } finally {
    link.close();
  }
}

/** A logical consumer connects to a database, and a standby to none. Any user may see which. */
function factsOf({ schema }: PostgresSettings): string {
  return `SELECT json_build_object(
    'isCurrent', ${has(schema, CURRENT)},
    'isNeon', coalesce(current_setting('neon.timeline_id', true), '') <> '',
    'fsync', current_setting('fsync')::boolean,
    'autovacuum', current_setting('autovacuum')::boolean,
    'isOwner', pg_has_role(relowner, 'USAGE'),
    'size', pg_size_pretty(pg_total_relation_size(oid)),
    'standbys', (SELECT count(*) FROM pg_stat_replication sender
      JOIN pg_stat_activity USING (pid)
      WHERE datid IS NULL AND sender.application_name NOT IN ('pg_basebackup', 'pg_receivewal')),
    'synchronous', current_setting('synchronous_standby_names'))::text
  FROM pg_class WHERE oid = '"${schema}".nest_locks'::regclass`;
}

function persistence({ fsync, isNeon }: Facts): Verdict {
  if (isNeon) return ok("Grants are in Neon's storage before they are given. It needs no fsync.");
  if (fsync) return ok('Grants are on disk before they are given.');
  return warn('fsync is off, so a crash of the machine can forget a lock that is held.');
}

function replicas({ standbys, synchronous }: Facts): Verdict {
  if (synchronous !== '') return ok(`Grants wait for the standbys ${synchronous}.`);
  if (standbys === 0) return ok('No standby is connected.');
  return warn(
    'No standby is synchronous, so a failover can forget a lock that is held. Set ' +
      'synchronous_standby_names, or fence your writes.',
  );
}

function vacuum({ autovacuum, isOwner, size }: Facts): Verdict {
  const table = `The lock table takes ${size}`;
  if (isOwner) return ok(`${table}, and the store vacuums it.`);
  if (autovacuum) return ok(`${table}, and autovacuum looks after it.`);
  return warn(`${table}, and will grow: autovacuum is off, and this user does not own it.`);
}

function wakeUps(isHearing: boolean): Finding[] {
  if (isHearing) return [{ check: 'wake-ups', ...ok('A notification was sent and heard.') }];
  const deaf = 'LISTEN hears nothing, as behind a pooler in transaction mode. Waiters poll.';
  const shared =
    "If the app's own transactions fill the pooler's pool, renewals wait and holders lose their " +
    'locks. Give the store a pool of its own, through a user or a database alias that nothing ' +
    'else uses, or connect it directly.';
  return [
    { check: 'wake-ups', ...warn(deaf) },
    { check: 'pool', ...warn(shared) },
  ];
}

async function hears(
  settings: PostgresSettings,
  requests: Link,
  timeoutMs: number,
): Promise<boolean> {
  const appId = randomUUID();
  const listener = new WakeUps({ settings, appId, timeoutMs, requests, onWake: () => undefined });
  listener.listen();
  const deadline = performance.now() + timeoutMs;
  while (!listener.isHearing && performance.now() < deadline) await sleep(5);
  const { isHearing } = listener;
  listener.close();
  return isHearing;
}
