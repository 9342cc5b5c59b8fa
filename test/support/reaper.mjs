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
