/** Redis's own counters. Asking costs one read and one command, which the next answer includes. */
async function serverStats(client) {
  const info = await client.info('all');
  const field = (pattern) => Number(new RegExp(`^${pattern}([\\d.]+)`, 'm').exec(info)?.[1] ?? 0);
  return {
    reads: field('total_reads_processed:'),
    commands: field('total_commands_processed:'),
    scripts: field('cmdstat_evalsha:calls=') + field('cmdstat_eval:calls='),
    cpuMs: (field('used_cpu_sys:') + field('used_cpu_user:')) * 1000,
  };
}

/** What Redis did while `work` ran, beside its result. */
export async function metered(client, work) {
  const before = await serverStats(client);
  const result = await work();
  const after = await serverStats(client);
  return {
    result,
    reads: after.reads - before.reads - 1,
    commands: after.commands - before.commands - 1,
    scripts: after.scripts - before.scripts,
    cpuMs: after.cpuMs - before.cpuMs,
  };
}
