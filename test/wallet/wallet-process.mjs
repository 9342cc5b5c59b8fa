import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { mkdtempSync, rmSync, writeFileSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { fileURLToPath } from 'node:url';
import { reapOnExit } from '../support/reaper.mjs';
import { walletClient } from './client.mjs';

const MAIN = '../../build/sample-app/main.js';
const running = new Set();

/**
 * Runs the built wallet as `npm start` does, in a process group of its own. It sees only `env` and
 * the `envFile` text, never the developer's settings. Rejects with its output if it fails to boot.
 */
export async function startWallet(env, { main = MAIN, args = [], envFile = '' } = {}) {
  const cwd = mkdtempSync(join(tmpdir(), 'nest-lock-'));
  writeFileSync(join(cwd, '.env'), envFile);
  const child = spawn(process.execPath, [fileURLToPath(new URL(main, import.meta.url)), ...args], {
    cwd,
    env: { PATH: process.env.PATH, NO_COLOR: '1', PORT: '0', ...env },
    detached: true,
  });
  reapOnExit(child, cwd);
  running.add(child);
  const exited = once(child, 'close').finally(() => {
    running.delete(child);
    rmSync(cwd, { recursive: true });
  });

  let output = '';
  const url = await new Promise((resolve, reject) => {
    const read = (chunk) => {
      output += chunk;
      const ready = /Ready\..*? (http:\S+)\/ /.exec(output);
      if (ready) resolve(ready[1]);
    };
    child.stdout.on('data', read);
    child.stderr.on('data', read);
    exited.then(([code]) => reject(new Error(`Exited with ${code}:\n${output}`)), reject);
  });
  return {
    ...walletClient(url),
    exited,
    output: () => output,
    /** Signals the whole group, as a terminal does. */
    signal: (name) => process.kill(-Number(child.pid), name),
  };
}

export function killWallets() {
  return Promise.all([...running].map((child) => child.kill('SIGKILL') && once(child, 'close')));
}
