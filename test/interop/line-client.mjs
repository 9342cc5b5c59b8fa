import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { createInterface } from 'node:readline';

/**
 * Starts a program that speaks the line protocol described in java/Peer.java, and resolves when it
 * answers. Calls that it leaves unanswered reject with the end of its log.
 */
export async function startLineClient(command, args) {
  const child = spawn(command, args.map(String));
  const pending = new Map();
  let lastId = 0;
  let log = '';

  child.stdin.on('error', () => {});
  child.stderr.on('data', (chunk) => (log = log.slice(-4000) + chunk));
  createInterface(child.stdout).on('line', (line) => {
    const [id, outcome, text] = line.split('\t');
    if (outcome === 'ok') pending.get(id).resolve(JSON.parse(text));
    else if (outcome === 'error') pending.get(id).reject(new Error(text));
    pending.delete(id);
  });
  const closed = once(child, 'close');

  function call(thread, ...request) {
    const id = String(++lastId);
    child.stdin.write(`${[id, thread, ...request].join('\t')}\n`);
    return Promise.race([
      new Promise((resolve, reject) => pending.set(id, { resolve, reject })),
      closed.then(() => Promise.reject(new Error(`${command} has ended:\n${log}`))),
    ]);
  }

  await call('main', 'ping');
  return {
    call,
    async kill() {
      child.kill('SIGKILL');
      await closed;
    },
  };
}
