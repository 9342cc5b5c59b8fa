import { fenceSchema } from 'nestjs-distributed-lock/core';

/** Append only: databases remember which steps they have run by position. */
export const WALLET_SCHEMA = [
  `CREATE TABLE accounts (
     user_id bigint PRIMARY KEY,
     balance bigint NOT NULL DEFAULT 0 CHECK (balance BETWEEN 0 AND ${Number.MAX_SAFE_INTEGER}),
     fence bigint NOT NULL -- only earlier releases use it
   )`,
  `CREATE TABLE entries (
     id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
     user_id bigint NOT NULL REFERENCES accounts,
     kind text NOT NULL,
     amount bigint NOT NULL,
     booked_at timestamptz NOT NULL DEFAULT now()
   )`,
  'CREATE INDEX entries_by_user ON entries (user_id, id)',
  // Earlier releases share this table. Without it, the library would create its own.
  fenceSchema('postgres'),
  `CREATE TABLE replies (
     idempotency_key text PRIMARY KEY,
     request text NOT NULL,
     refused boolean NOT NULL,
     body json NOT NULL,
     saved_at timestamptz NOT NULL DEFAULT now()
   )`,
  `CREATE TABLE payouts (
     id uuid PRIMARY KEY DEFAULT gen_random_uuid(),
     user_id bigint NOT NULL REFERENCES accounts,
     amount bigint NOT NULL,
     status text NOT NULL DEFAULT 'pending',
     ticket text, -- the user's lock, on its way to a worker
     due_at timestamptz NOT NULL -- when a worker may next take it
   )`,
  `CREATE INDEX payouts_due ON payouts (due_at) WHERE status = 'pending'`,
  'ALTER TABLE accounts ALTER fence SET DEFAULT 0',
  // An earlier release can't see the library's idempotency keys, and would book their repeats. It
  // saves a reply in the booking's transaction, so from here on it books nothing that has a key.
  'ALTER TABLE replies ADD CONSTRAINT closed_by_upgrade CHECK (false) NOT VALID',
];
