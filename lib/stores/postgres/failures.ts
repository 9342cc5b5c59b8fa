import { StoreError } from '../../core/store.js';

/** A refused login, a missing database, a missing right, and a missing table or function. */
const PERMANENT_CODE = /^(28|3D|3F|42)/;
/** The same from pg itself and from PgBouncer, which give no such code. */
const PERMANENT_TEXT = /password|authentication failed|no such (database|user)|support SSL/i;
/** TLS refused the server. That passes when its certificate is replaced, but not during a boot. */
const UNTRUSTED = /certificate/;
/** The server rolled the statement back, and the connection is as good as before. */
const ROLLED_BACK = /^(3F|40001|40P01|42|55P03|57014)/;
const READ_ONLY = '25006';
const STATEMENT_TIMEOUT = '57014';

/** Each is matched against the code and the text. */
const HINTS: [pattern: RegExp, hint: string][] = [
  [/^28P01/, 'Check the user name and password.'],
  [/^25006/, 'Locks need the primary, not a standby or a read-only session.'],
  [/^42501/, 'Grant the right, or have a migration run postgresLockSchema().'],
  // psql takes `prefer` and `require` for less than pg does.
  [/not support SSL/, 'pg never falls back to plain text. For that, use sslmode=disable.'],
  [
    UNTRUSTED,
    "pg checks the server's certificate even with sslmode=require. Name its authority in " +
      'sslrootcert or ssl.ca, or use sslmode=no-verify.',
  ],
  [/^28000.*(no encryption|SSL off)/, 'If the server demands TLS, add sslmode=verify-full.'],
];

export function wasRolledBack(error: unknown): boolean {
  return ROLLED_BACK.test(codeOf(error));
}

export function ranTooLong({ cause }: StoreError): boolean {
  return codeOf(cause) === STATEMENT_TIMEOUT;
}

/** A read-only server passes during a failover, but at boot it is a wrong address. */
export function stopsBoot({ permanent, cause, message }: StoreError): boolean {
  return permanent || codeOf(cause) === READ_ONLY || UNTRUSTED.test(message);
}

export function toStoreError(address: string, error: unknown, wasSent: boolean): StoreError {
  const code = codeOf(error);
  // Failing on all of a name's addresses gives an AggregateError, which has only a code.
  const text = ((error as Error).message || code).replace(/\.?$/, '.');
  const hint = HINTS.find(([pattern]) => pattern.test(`${code} ${text}`))?.[1];
  return new StoreError(`PostgreSQL at ${address}: ${text}${hint ? ` ${hint}` : ''}`, {
    permanent:
      error instanceof StoreError
        ? error.permanent
        : PERMANENT_CODE.test(code) || PERMANENT_TEXT.test(text),
    noEffect: !wasSent || wasRolledBack(error) || code === READ_ONLY,
    // pg hangs its client, and so the password, on some errors.
    cause: code ? Object.assign(new Error(text), { code }) : undefined,
  });
}

function codeOf(error: unknown): string {
  return (error as { code?: string } | undefined)?.code ?? '';
}
