import { StoreError } from '../../../core/store.js';

const PERMANENT =
  /^(ERR .*)?(NOAUTH|WRONGPASS|NOPERM|CROSSSLOT)|^maxmemory-policy|holdOffMs needs|ACL |can't (run|access)|unknown command|DB index|not allowed in cluster|is a Cluster node/;

export const CLUSTER_HINT = 'This is a Cluster node: give it as redis.cluster.';

const HINTS: [RegExp, string][] = [
  [/^(NOAUTH|WRONGPASS)/, 'Check the user name and password.'],
  [
    /unknown command .(eval|select)/i,
    'If this is a Sentinel, give it as redis.sentinels with redis.name.',
  ],
  [/not allowed in cluster/, CLUSTER_HINT],
  [/^CROSSSLOT/, 'The endpoint has been split into shards: restart the app, or set sharded.'],
  [
    /^maxmemory-policy/,
    'A full Redis could then evict a lock that is held, and grant it again. Set that policy to ' +
      'noeviction or volatile-lru, or accept the risk with allowEviction: true (LOCK_ALLOW_EVICTION).',
  ],
  [/^READONLY/, 'Locks need the primary, not a replica or a reader endpoint.'],
  [
    /self.signed|unable to (verify|get)|certificate has expired/i,
    'The TLS certificate is not trusted: give its authority as redis.tls.ca or REDIS_TLS_CA.',
  ],
  [/certificate's altnames/, 'Name the TLS host in redis.tls.servername or REDIS_TLS_SERVERNAME.'],
  [/wrong version number|packet length too long/, 'The server does not speak TLS on this port.'],
  [/certificate required/, 'The server asks for a TLS client certificate.'],
];

/** The refusals of scripts/hold-off.lua and eviction.lua. Each comes before any change to the lock. */
const PRECAUTION = /^(HOLDOFF|NOHOLDOFF|EVICTS) /;

/** The same failure, for a request that is known never to have left. */
export function unsent({ message, permanent }: StoreError): StoreError {
  return new StoreError(message, { permanent, noEffect: true });
}

/** Keeps only the text, since ioredis hangs the failed command, password included, on its errors. */
export function toStoreError(address: string, error: unknown): StoreError {
  if (error instanceof StoreError) return error;
  const whole = textOf(error);
  const text = whole
    .replace(PRECAUTION, '')
    .replace(/,? with args beginning with.*/s, '')
    .replace(/\.?\s*$/, '.');
  const hint = HINTS.find(([pattern]) => pattern.test(text))?.[1];
  const message = `Redis at ${address}: ${text}${hint ? ` ${hint}` : ''}`;
  return new StoreError(message, {
    permanent: PERMANENT.test(text),
    noEffect: PRECAUTION.test(whole),
  });
}

/** The server works, and grants again when its hold-off is over. */
export function isHeldOff({ message }: Error): boolean {
  return message.includes('It grants none for another');
}

function textOf(error: unknown): string {
  if (typeof error === 'string') return error;
  const { message, code, lastNodeError } = error as NodeJS.ErrnoException & {
    lastNodeError?: Error;
  };
  // Failing on all of a name's addresses gives an AggregateError, which has only a code.
  return lastNodeError ? textOf(lastNodeError) : message || code || 'Unknown error';
}
