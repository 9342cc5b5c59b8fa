import type { Redis } from 'ioredis';
import { outsideCallers } from '../../../core/support/async.js';

export interface RedisCredentials {
  /** Default: the one in the `redis` option. */
  username?: string;
  password: string;
}

/** Asked before each new connection, so it can give a password that is valid only for minutes. */
export type RedisCredentialsProvider = () => RedisCredentials | Promise<RedisCredentials>;

export type Login = () => Promise<Partial<RedisCredentials>>;

/** The user's function, with a deadline and a check of its answer. */
export function loginFrom(provider: RedisCredentialsProvider, timeoutMs: number): Login {
  return async () => {
    let timer: NodeJS.Timeout | undefined;
    const deadline = new Promise<never>((_, reject) => {
      timer = setTimeout(reject, timeoutMs, new Error(`No answer within ${timeoutMs} ms`)).unref();
    });
    try {
      const credentials = await Promise.race([outsideCallers(provider), deadline]);
      if (typeof credentials?.password === 'string' && credentials.password) return credentials;
      throw new Error('It must return { password } or { username, password }');
    } catch (error) {
      const reason = error instanceof Error ? error.message : String(error);
      throw new Error(`The credentials function failed: ${reason}`);
    } finally {
      clearTimeout(timer);
    }
  };
}

/**
 * ioredis takes its login from its options, and a Cluster client opens connections whenever it
 * likes. So this makes `connect` fetch the login first. Commands wait in the offline queue.
 */
export function logInWith(client: Redis, login: Login): void {
  const connect = client.connect.bind(client);
  const logIn = async (): Promise<void> => {
    try {
      const { username, password } = await login();
      client.options.username = username || client.options.username;
      client.options.password = password;
    } catch (error) {
      if (client.status === 'wait')
        client.recoverFromFatalError(error as Error, error as Error, {});
      throw error;
    }
    if (client.status !== 'wait') throw new Error('The connection was closed');
    return connect();
  };
  // Queueing a command reads this, which ioredis sets only when it starts to connect.
  client.condition = { select: client.options.db, subscriber: false } as Redis['condition'];
  let connecting: Promise<void> | undefined;
  client.connect = () => (connecting ??= logIn());
}
