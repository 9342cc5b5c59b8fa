import type { Database } from './database.js';

/**
 * Runs those of a module's `steps` that the database has not seen, all or none. Releases only ever
 * append steps, so an older instance that boots during a rolling deploy finds nothing to do.
 */
export function migrate(database: Database, module: string, steps: string[]): Promise<void> {
  return database.transaction(async (transaction) => {
    // Instances that boot together take turns. PostgreSQL's own lock ends with the transaction.
    await transaction.query(`SELECT pg_advisory_xact_lock(hashtext('migrations'))`);
    await transaction.query(
      `CREATE TABLE IF NOT EXISTS migrations (
         module text, version integer, PRIMARY KEY (module, version))`,
    );
    for (const [index, step] of steps.entries()) {
      const { rows: unseen } = await transaction.query(
        'INSERT INTO migrations VALUES ($1, $2) ON CONFLICT DO NOTHING RETURNING version',
        [module, index + 1],
      );
      if (unseen.length > 0) await transaction.query(step);
    }
  });
}
