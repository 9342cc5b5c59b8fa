/** Append only: databases remember which steps they have run by position. */
export const WALLET_SCHEMA = [
  `CREATE TABLE accounts (
     user_id bigint PRIMARY KEY,
     balance bigint NOT NULL DEFAULT 0 CHECK (balance BETWEEN 0 AND ${Number.MAX_SAFE_INTEGER}),
     fence bigint NOT NULL -- the token of the last lock holder that read this row
   )`,
  `CREATE TABLE entries (
     id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
     user_id bigint NOT NULL REFERENCES accounts,
     kind text NOT NULL,
     amount bigint NOT NULL,
     booked_at timestamptz NOT NULL DEFAULT now()
   )`,
  'CREATE INDEX entries_by_user ON entries (user_id, id)',
];
