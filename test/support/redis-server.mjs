import { execFile } from 'node:child_process';
import { once } from 'node:events';
import { mkdtemp, readFile, rm, writeFile } from 'node:fs/promises';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { promisify } from 'node:util';
import { Redis } from 'ioredis';
import { redisBinary } from './install.mjs';
import { launch } from './reaper.mjs';
import { freePort } from './wait.mjs';

const host = '127.0.0.1';
const READY = /Ready to accept connections|\+monitor /;
const PORT_TAKEN = /Address already in use/;

/**
 * Starts a server in a temporary folder.
 *
 * - `args`: more command-line arguments. `config`: lines of its configuration file.
 * - `tls: true` serves TLS only; `redis` in the result then trusts its certificate.
 * - `redis` is the module's option for it, and `client` a connection for assertions.
 * - `kill()` crashes it. `restart({ keepData })` brings it back on its port, running or not; with
 *   `keepData` it saves first if it is running, and otherwise loads what was saved last.
 * - `exit()` resolves when the running process ends, and `stop()` ends it for good.
 */
export async function startRedis({ args = [], config = [], password, port, tls = false } = {}) {
  const folder = await mkdtemp(join(tmpdir(), 'nest-lock-'));
  const configFile = join(folder, 'redis.conf');
  await writeFile(configFile, config.join('\n'));
  const ca = tls ? await makeCertificate(folder) : undefined;
  const launchOn = (candidate) =>
    launchRedis(folder, [
      configFile,
      ...(tls ? tlsArgs(folder, candidate) : ['--port', candidate]),
      ...(password ? ['--requirepass', password, '--masterauth', password] : []),
      ...(args.includes('--sentinel') ? [] : ['--save', '', '--repl-diskless-sync', 'no']),
      '--bind',
      host,
      ...args,
    ]);

  let child;
  const anyPort = port === undefined;
  while (!child) {
    if (anyPort) port = await freePort();
    try {
      child = await launchOn(port);
    } catch (error) {
      // Another process can take the port between the probe and the server's bind.
      if (anyPort && PORT_TAKEN.test(error.message)) continue;
      await rm(folder, { recursive: true });
      throw error;
    }
  }

  const redis = { host, port, ...(password && { password }), ...(tls && { tls: { ca } }) };
  const client = assertionClient(redis);
  const isRunning = () => child.exitCode === null && child.signalCode === null;
  const kill = async () => {
    if (!isRunning()) return;
    child.kill('SIGKILL');
    await once(child, 'exit');
  };

  return {
    host,
    port,
    url: `redis${tls ? 's' : ''}://${password ? `:${encodeURIComponent(password)}@` : ''}${host}:${port}`,
    redis,
    client,
    folder,
    kill,
    exit: () => once(child, 'exit'),
    get pid() {
      return child.pid;
    },
    get isRunning() {
      return isRunning();
    },
    async restart({ keepData = false } = {}) {
      if (keepData && isRunning()) {
        // Saves and exits in one step, so that no acknowledged write falls between the two.
        child.once('exit', () => closer.disconnect());
        const closer = new Redis({ ...redis, retryStrategy: null }).on('error', () => {});
        closer.shutdown('SAVE').catch(() => {});
        await once(child, 'exit');
      }
      await kill();
      if (!keepData) await rm(join(folder, 'dump.rdb'), { force: true });
      child = await launchOn(port);
    },
    async stop() {
      client.disconnect();
      await kill();
      await rm(folder, { recursive: true, force: true });
    },
  };
}

/** Connects on first use, and outlasts restarts of its server. */
function assertionClient(options) {
  return new Redis({
    ...options,
    lazyConnect: true,
    enableReadyCheck: false,
    retryStrategy: () => 20,
    maxRetriesPerRequest: 500,
    disconnectTimeout: 0,
  }).on('error', () => {});
}

function launchRedis(folder, args) {
  return launch(redisBinary(), args.map(String), { cwd: folder }, READY);
}

async function makeCertificate(folder) {
  const command =
    'req -x509 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes -days 1 -subj /CN=localhost ' +
    `-addext subjectAltName=DNS:localhost,IP:${host} -keyout key.pem -out cert.pem`;
  await promisify(execFile)('openssl', command.split(' '), { cwd: folder });
  return readFile(join(folder, 'cert.pem'), 'utf8');
}

function tlsArgs(folder, port) {
  return Object.entries({
    '--port': 0,
    '--tls-port': port,
    '--tls-cert-file': join(folder, 'cert.pem'),
    '--tls-key-file': join(folder, 'key.pem'),
    '--tls-auth-clients': 'no',
  }).flat();
}
