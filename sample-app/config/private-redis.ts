import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { type AddressInfo, createServer, type Socket } from 'node:net';

// The shell becomes the server and leaves a watcher behind, which stops it when stdin closes.
// That happens when this process ends, however it ends.
const SERVE_UNTIL_STDIN_CLOSES = `
  command -v redis-server >/dev/null || exit 127
  exec 3<&0
  (read -r _ <&3; kill $$) >/dev/null 2>&1 &
  exec redis-server --bind 127.0.0.1 --port "$1" --save '' --dbfilename '' 2>&1`;

/** Resolves to the URL of a Redis that lives as long as this process, if one is installed. */
export async function startPrivateRedis(): Promise<string | undefined> {
  if (process.platform === 'win32') return undefined;
  const port = await freePort();
  // Detached, so that Ctrl-C does not take Redis from under requests that are still finishing.
  const server = spawn('/bin/sh', ['-c', SERVE_UNTIL_STDIN_CLOSES, 'sh', String(port)], {
    detached: true,
    stdio: ['pipe', 'pipe', 'ignore'],
  });
  const installed = await new Promise<boolean>((resolve, reject) => {
    let log = '';
    server.stdout.on('data', (chunk: Buffer) => {
      log += chunk.toString();
      if (log.includes('Ready to accept connections')) resolve(true);
    });
    server.on('error', reject).on('close', (code) => {
      if (code === 127) resolve(false);
      else reject(new Error(`redis-server did not start:\n${log}`));
    });
  });
  server.unref();
  (server.stdout as Socket).unref();
  return installed ? `redis://127.0.0.1:${port}` : undefined;
}

async function freePort(): Promise<number> {
  const probe = createServer().listen(0, '127.0.0.1');
  await once(probe, 'listening');
  const { port } = probe.address() as AddressInfo;
  await once(probe.close(), 'close');
  return port;
}
