export const SWEEP_EVERY_MS = 5000;
/** One statement locks this many rows at most, since a request for one of them has to wait. */
const SWEEP_ROWS = 5000;
/** Autovacuum comes once a minute, by which time a busy table has grown to many times its size. */
const VACUUM_AFTER_ROWS = 50_000;

/**
 * The function for requests. It takes an array of `{ do, key, ... }`, with keys in hex, and
 * returns `{ results, wakes }`. A session keeps its plans, and one that was made for an empty table
 * must not scan it ever after.
 */
export const apply = (s: string): string => `
CREATE OR REPLACE FUNCTION ${s}.nest_lock_apply(caller text, requests jsonb)
RETURNS text LANGUAGE plpgsql
SET enable_seqscan = off SET enable_bitmapscan = off SET jit = off
SET plan_cache_mode = force_generic_plan AS $$
DECLARE
  least_token bigint;
  request jsonb; lock_key bytea; n integer;
  entry ${s}.nest_locks;
  holder text; was_live boolean; may_wake boolean;
  result jsonb;
  results jsonb[] := array_fill(NULL::jsonb, ARRAY[jsonb_array_length(requests)]);
  freed_keys bytea[] := '{}';
  wakes jsonb[] := '{}';
  has_granted boolean := false;
  has_extended boolean := false;
BEGIN
  -- Every batch locks its rows in the order of their keys, so that no two can deadlock.
  FOR request, lock_key, n IN
    SELECT value, decode(value->>'key', 'hex'), ordinality::integer
    FROM jsonb_array_elements(requests) WITH ORDINALITY ORDER BY 2, 3
  LOOP
    may_wake := false;
    CASE request->>'do'
    WHEN 'acquire' THEN
      IF least_token IS NULL THEN
        SELECT greatest(max(token_floor) + 1, ${s}.nest_lock_micros(clock_timestamp()))
        INTO least_token FROM ${s}.nest_lock_meta WHERE version > 0;
      END IF;
      result := CASE WHEN request->>'kind' = 'write:1'
        THEN to_jsonb(${s}.nest_lock_take_free(lock_key, request, least_token)) END;
      IF result IS NOT NULL THEN
        has_granted := true;
      ELSE
        result := ${s}.nest_lock_acquire(lock_key, caller, request, least_token);
        has_granted := has_granted OR result->>'granted' <> '0';
        may_wake := result->>'granted' <> '0' OR request->>'waiting' = '0';
      END IF;
    WHEN 'release' THEN
      -- The usual case in one statement: an exclusive grant in its key's first generation.
      holder := request->>'owner';
      UPDATE ${s}.nest_locks SET owner = NULL, label = NULL
      WHERE key = lock_key AND generation = 'infinity' AND owner = holder
      RETURNING expires_at > clock_timestamp(), cardinality(queue) > 0 INTO was_live, may_wake;
      IF NOT FOUND THEN
        was_live := ${s}.nest_lock_release(lock_key, holder);
        may_wake := true;
      END IF;
      result := to_jsonb(was_live);
    WHEN 'renew' THEN
      result := to_jsonb(${s}.nest_lock_renew(lock_key, request));
      has_extended := true;
    WHEN 'transfer' THEN
      result := to_jsonb(${s}.nest_lock_transfer(lock_key, request));
      has_extended := true;
    WHEN 'leave' THEN
      entry := ${s}.nest_lock_find(lock_key);
      UPDATE ${s}.nest_locks
      SET queue = ARRAY(SELECT place FROM unnest(queue) place WHERE place.app <> caller)
      WHERE key = lock_key AND generation = entry.generation;
      result := NULL;
      may_wake := true;
    WHEN 'inspect' THEN
      result := ${s}.nest_lock_inspect(lock_key, caller);
    END CASE;
    results[n] := result;
    IF may_wake AND lock_key <> ALL (freed_keys) THEN
      freed_keys := array_append(freed_keys, lock_key);
    END IF;
  END LOOP;
  FOREACH lock_key IN ARRAY freed_keys LOOP
    wakes := wakes || ${s}.nest_lock_next(lock_key, caller);
  END LOOP;

  -- If this batch stalled, a key may have been granted, released and swept before the batch
  -- inserted its row. The floor, read now that the rows are locked, shows that.
  IF has_granted THEN
    PERFORM FROM ${s}.nest_lock_meta WHERE version > 0 AND token_floor >= least_token;
    IF FOUND THEN
      RAISE 'the request stalled for so long that its tokens are out of date' USING ERRCODE = '40001';
    END IF;
  END IF;

  -- A crash must not undo a grant. It may undo a release, but then also all that came after it.
  PERFORM set_config('synchronous_commit',
    CASE WHEN has_granted OR has_extended THEN 'on' ELSE 'off' END, true);
  RETURN jsonb_build_object('results', results, 'wakes', wakes);
END $$;
`;

/** Returns `'more'` if it should be called again, `'vacuum'` if that is due, and otherwise `'done'`. */
export const sweep = (s: string): string => `
CREATE OR REPLACE FUNCTION ${s}.nest_lock_sweep() RETURNS text LANGUAGE plpgsql SET jit = off AS $$
DECLARE
  moment timestamptz := clock_timestamp();
  old_token bigint := ${s}.nest_lock_micros(moment - interval '2 seconds');
  meta ${s}.nest_lock_meta;
  oldest_snapshot integer;
  shared_keys bytea[]; swept integer; highest bigint;
BEGIN
  INSERT INTO ${s}.nest_lock_meta (version)
  SELECT 1 WHERE NOT EXISTS (SELECT FROM ${s}.nest_lock_meta) ON CONFLICT DO NOTHING;

  -- As an age in transactions. A vacuum's own snapshot keeps no rows.
  SELECT coalesce(max(age(horizon)), 0) INTO oldest_snapshot FROM (
    SELECT backend_xmin FROM pg_catalog.pg_stat_activity
    WHERE (datname IS NULL OR datname = current_database())
      AND pid NOT IN (SELECT pid FROM pg_catalog.pg_stat_progress_vacuum)
    UNION ALL SELECT xmin FROM pg_catalog.pg_replication_slots) AS snapshots (horizon);

  -- However many apps there are, one of them sweeps in each period. None begins while a snapshot
  -- from before the last sweep is open: it would free no space, and a key that comes back would
  -- have to be looked for among all of its dead rows. 'epoch' marks a sweep that is not finished.
  SELECT * INTO meta FROM ${s}.nest_lock_meta
  WHERE swept_at NOT BETWEEN moment - interval '${SWEEP_EVERY_MS * 0.8} milliseconds' AND moment
    AND (swept_at = 'epoch' OR age(xmin) NOT BETWEEN 1 AND oldest_snapshot)
  FOR UPDATE SKIP LOCKED;
  IF NOT FOUND THEN RETURN 'done'; END IF;

  WITH gone AS (
    DELETE FROM ${s}.nest_locks WHERE ctid = ANY (ARRAY(
      SELECT ctid FROM ${s}.nest_locks
      WHERE last_token < old_token
        AND (owner IS NULL OR expires_at <= moment)
        AND (shared_until IS NULL OR shared_until <= moment)
        AND (cardinality(queue) = 0
          OR NOT EXISTS (SELECT FROM unnest(queue) place WHERE place.expires_at > moment))
      LIMIT ${SWEEP_ROWS} FOR UPDATE SKIP LOCKED))
    RETURNING key, last_token, shared_until)
  SELECT count(*), max(last_token), array_agg(key) FILTER (WHERE shared_until IS NOT NULL)
  INTO swept, highest, shared_keys FROM gone;
  DELETE FROM ${s}.nest_lock_shares WHERE key = ANY (shared_keys);

  -- The floor keeps the tokens of swept keys rising even if the clock is set back.
  UPDATE ${s}.nest_lock_meta SET
    token_floor = greatest(token_floor, highest),
    swept_at = CASE WHEN swept < ${SWEEP_ROWS} THEN moment ELSE 'epoch' END,
    swept_rows = CASE WHEN swept < ${SWEEP_ROWS} AND swept_rows + swept >= ${VACUUM_AFTER_ROWS}
      THEN 0 ELSE swept_rows + swept END
  WHERE version = meta.version;
  PERFORM set_config('synchronous_commit', 'off', true);
  RETURN CASE
    WHEN swept = ${SWEEP_ROWS} THEN 'more'
    WHEN meta.swept_rows + swept >= ${VACUUM_AFTER_ROWS} THEN 'vacuum'
    ELSE 'done' END;
END $$;
`;
