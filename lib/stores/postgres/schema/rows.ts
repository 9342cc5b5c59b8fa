/** A lookup walks the row versions of about this many changes, at most. */
export const CHANGES_PER_GENERATION = 32;

/**
 * How the other functions reach a key's rows, and the small ones that they share.
 *
 * While any session keeps a snapshot open, every version of a row stays, and a lookup walks all that
 * have the same primary key. So a key that changes often moves, with its shares, to a new
 * `generation`, and every lookup reads only the latest. A key has one live row at any time.
 */
export const rows = (s: string): string => `
-- Locks and returns the key's row, whose fields are all NULL if there is none.
CREATE OR REPLACE FUNCTION ${s}.nest_lock_find(lock_key bytea)
RETURNS ${s}.nest_locks LANGUAGE plpgsql AS $$
DECLARE
  entry ${s}.nest_locks;
  moment timestamptz; moved integer;
BEGIN
  SELECT * INTO entry FROM ${s}.nest_locks WHERE key = lock_key
  ORDER BY generation DESC LIMIT 1 FOR UPDATE;
  IF entry.changes >= ${CHANGES_PER_GENERATION} THEN
    moment := clock_timestamp();
    UPDATE ${s}.nest_lock_shares SET generation = moment
    WHERE key = lock_key AND generation = entry.generation;
    GET DIAGNOSTICS moved = ROW_COUNT;
    -- A key with many shares moves less often, so that the cost for each change stays the same.
    UPDATE ${s}.nest_locks SET generation = moment, changes = -moved
    WHERE key = lock_key AND generation = entry.generation RETURNING * INTO entry;
  END IF;
  RETURN entry;
END $$;

-- Follows each insert of a key's row. All rows start in the generation 'infinity', so an insert
-- waits for a rival's. If that has moved on by the time it commits, the insert succeeds, and this
-- undoes it and returns true.
CREATE OR REPLACE FUNCTION ${s}.nest_lock_undo_duplicate(lock_key bytea)
RETURNS boolean LANGUAGE plpgsql AS $$
BEGIN
  PERFORM FROM ${s}.nest_locks WHERE key = lock_key AND generation < 'infinity'
  ORDER BY generation DESC LIMIT 1;
  IF NOT FOUND THEN RETURN false; END IF;
  DELETE FROM ${s}.nest_locks WHERE key = lock_key AND generation = 'infinity';
  RETURN true;
END $$;

-- Locks and returns the key's row, making one if need be. Unlike nest_lock_find, this also waits
-- for a row that another transaction has inserted and not yet committed.
CREATE OR REPLACE FUNCTION ${s}.nest_lock_entry(lock_key bytea)
RETURNS ${s}.nest_locks LANGUAGE plpgsql AS $$
DECLARE
  entry ${s}.nest_locks;
BEGIN
  LOOP
    entry := ${s}.nest_lock_find(lock_key);
    IF entry.key IS NOT NULL THEN RETURN entry; END IF;
    INSERT INTO ${s}.nest_locks (key) VALUES (lock_key) ON CONFLICT (key, generation) DO NOTHING;
    IF FOUND THEN PERFORM ${s}.nest_lock_undo_duplicate(lock_key); END IF;
  END LOOP;
END $$;

-- PostgreSQL inlines the functions that are one expression.
CREATE OR REPLACE FUNCTION ${s}.nest_lock_micros(moment timestamptz)
RETURNS bigint LANGUAGE sql STABLE AS $$
  SELECT (date_part('epoch', moment) * 1000000)::bigint
$$;

CREATE OR REPLACE FUNCTION ${s}.nest_lock_after(ms text)
RETURNS timestamptz LANGUAGE sql AS $$
  SELECT clock_timestamp() + ms::float8 * interval '1 millisecond'
$$;

-- The admission rule. A kind is the access and the limit, as in 'write:1', where 0 is no limit.
-- Those who hold a key are of one kind, or 'mixed' if earlier waiters are counted in.
CREATE OR REPLACE FUNCTION ${s}.nest_lock_admits(
  held_kind text, held_weight bigint, kind text, weight bigint)
RETURNS boolean LANGUAGE sql IMMUTABLE AS $$
  SELECT held_kind IS NULL OR (held_kind = kind AND (
    split_part(kind, ':', 2) = '0' OR held_weight + weight <= split_part(kind, ':', 2)::bigint))
$$;

CREATE OR REPLACE FUNCTION ${s}.nest_lock_join(held_kind text, kind text)
RETURNS text LANGUAGE sql IMMUTABLE AS $$
  SELECT CASE WHEN held_kind <> kind THEN 'mixed' ELSE kind END
$$;

CREATE OR REPLACE FUNCTION ${s}.nest_lock_describe(holder ${s}.nest_lock_holders)
RETURNS jsonb LANGUAGE sql STABLE AS $$
  SELECT jsonb_build_object('owner', holder.owner, 'token', holder.token, 'label', holder.label,
    'since', ${s}.nest_lock_micros(holder.since) / 1000)
$$;
`;
