import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { readFileSync } from 'node:fs';
import { reapOnExit } from '../support/reaper.mjs';

const { bin } = JSON.parse(readFileSync('package.json', 'utf8'));

/** Starts the built command with no variables but `env`. `seen` grows as it prints. */
export function startCommand(args: string[], env = {}) {
  const child = spawn(process.execPath, [bin['nest-lock'], ...args], { env });
  reapOnExit(child);
  const seen = { stdout: '', stderr: '' };
  for (const stream of ['stdout', 'stderr']) {
    child[stream].setEncoding('utf8').on('data', (text) => (seen[stream] += text));
  }
  const done = once(child, 'close').then(([code]) => ({ code, ...seen }));
  return { child, seen, done };
}

export function nestLock(args: string[], env = {}, input = '') {
  const { child, done } = startCommand(args, env);
  child.stdin.end(input || undefined);
  return done;
}
