import { spawn } from 'node:child_process';

/**
 * Kills `child`, and removes `folder`, if this process ends first, even by SIGKILL: a shell waits
 * for the end of a pipe that only this process holds open.
 */
export function reapOnExit(child, folder = '') {
  const script = 'read _; kill -9 "$0"; [ -z "$1" ] || rm -rf "$1"';
  const reaper = spawn('sh', ['-c', script, String(child.pid), folder], {
    detached: true,
    stdio: ['pipe', 'ignore', 'ignore'],
  });
  reaper.unref();
  reaper.stdin.unref();
  // Once the child is gone its pid may become somebody else's.
  child.once('exit', () => reaper.kill('SIGKILL'));
}

/**
 * Starts a server in the folder `options.cwd`, and resolves with its process once its log matches
 * `ready`. A probe of the port would not do, since a stranger might answer it.
 */
export function launch(program, args, options, ready) {
  const server = spawn(program, args, options);
  return new Promise((resolve, reject) => {
    let log = '';
    const read = (chunk) => {
      log = log.slice(-4000) + chunk;
      if (ready.test(log)) resolve(server);
    };
    server.stdout.on('data', read);
    server.stderr.on('data', read);
    server.once('spawn', () => reapOnExit(server, options.cwd));
    server.once('error', reject);
    server.once('close', () => reject(new Error(`${program} did not start:\n${log}`)));
  });
}
