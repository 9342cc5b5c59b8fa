/** What is done with a grant, or a place, once it exists. */
export const grants = (s: string): string => `
-- Takes { owner, ms }, and { token, label, since } if the holder has changed.
CREATE OR REPLACE FUNCTION ${s}.nest_lock_renew(lock_key bytea, request jsonb)
RETURNS boolean LANGUAGE plpgsql AS $$
DECLARE
  entry ${s}.nest_locks := ${s}.nest_lock_find(lock_key);
  holder text := request->>'owner';
  expiry timestamptz := ${s}.nest_lock_after(request->>'ms');
  new_token bigint := request->>'token';
  new_label text := request->>'label';
  new_since timestamptz := to_timestamp((request->>'since')::float8 / 1000);
BEGIN
  IF entry.owner = holder THEN
    UPDATE ${s}.nest_locks SET
      expires_at = greatest(expires_at, expiry), token = coalesce(new_token, token),
      label = coalesce(new_label, label), since = coalesce(new_since, since), changes = changes + 1
    WHERE key = lock_key AND generation = entry.generation AND expires_at > clock_timestamp();
    RETURN FOUND;
  END IF;

  -- A share whose key's row was removed by hand keeps nobody out.
  IF entry.shared_until IS NULL THEN RETURN false; END IF;
  UPDATE ${s}.nest_lock_shares SET
    expires_at = greatest(expires_at, expiry), token = coalesce(new_token, token),
    label = coalesce(new_label, label), since = coalesce(new_since, since)
  WHERE key = lock_key AND generation = entry.generation AND owner = holder
    AND expires_at > clock_timestamp();
  IF NOT FOUND THEN RETURN false; END IF;
  UPDATE ${s}.nest_locks SET shared_until = greatest(shared_until, expiry), changes = changes + 1
  WHERE key = lock_key AND generation = entry.generation;
  RETURN true;
END $$;

-- A release may undo an acquire that timed out and is still committing, so it waits for the row.
CREATE OR REPLACE FUNCTION ${s}.nest_lock_release(lock_key bytea, holder text)
RETURNS boolean LANGUAGE plpgsql AS $$
DECLARE
  entry ${s}.nest_locks := ${s}.nest_lock_entry(lock_key);
  was_live boolean;
BEGIN
  IF entry.owner = holder THEN
    UPDATE ${s}.nest_locks SET owner = NULL, label = NULL
    WHERE key = lock_key AND generation = entry.generation;
    RETURN entry.expires_at > clock_timestamp();
  END IF;

  DELETE FROM ${s}.nest_lock_shares
  WHERE key = lock_key AND generation = entry.generation AND owner = holder
  RETURNING expires_at > clock_timestamp() INTO was_live;
  IF NOT FOUND THEN RETURN false; END IF;
  UPDATE ${s}.nest_locks SET shared_until = NULL
  WHERE key = lock_key AND generation = entry.generation AND NOT EXISTS (
    SELECT FROM ${s}.nest_lock_shares WHERE key = lock_key AND generation = entry.generation);
  RETURN was_live;
END $$;

-- Takes { from, owner, ms, label }. Returns the new owner's token, or NULL.
CREATE OR REPLACE FUNCTION ${s}.nest_lock_transfer(lock_key bytea, request jsonb)
RETURNS bigint LANGUAGE plpgsql AS $$
DECLARE
  entry ${s}.nest_locks := ${s}.nest_lock_find(lock_key);
  new_token bigint;
BEGIN
  IF entry.owner IS NULL OR entry.expires_at <= clock_timestamp() THEN RETURN NULL; END IF;
  IF entry.owner = request->>'owner' THEN RETURN entry.token; END IF;
  IF entry.owner <> request->>'from' THEN RETURN NULL; END IF;
  new_token := greatest(entry.last_token + 1, ${s}.nest_lock_micros(clock_timestamp()));
  UPDATE ${s}.nest_locks SET
    last_token = new_token, token = new_token, owner = request->>'owner', label = request->>'label',
    since = clock_timestamp(), expires_at = ${s}.nest_lock_after(request->>'ms'),
    changes = changes + 1
  WHERE key = lock_key AND generation = entry.generation;
  RETURN new_token;
END $$;

-- The apps at the head of the queue that can get in now, as [app, key] pairs. Another app that does
-- not listen is left out.
CREATE OR REPLACE FUNCTION ${s}.nest_lock_next(lock_key bytea, caller text)
RETURNS jsonb[] LANGUAGE plpgsql AS $$
DECLARE
  entry ${s}.nest_locks := ${s}.nest_lock_find(lock_key);
  place ${s}.nest_lock_place;
  held_kind text; held_weight bigint;
  wakes jsonb[] := '{}';
BEGIN
  IF entry.queue IS NULL OR cardinality(entry.queue) = 0 THEN RETURN wakes; END IF;
  SELECT min(kind), coalesce(sum(weight), 0) INTO held_kind, held_weight
  FROM ${s}.nest_lock_holders WHERE key = lock_key AND generation = entry.generation;
  FOREACH place IN ARRAY entry.queue LOOP
    CONTINUE WHEN place.expires_at <= clock_timestamp();
    EXIT WHEN NOT ${s}.nest_lock_admits(held_kind, held_weight, place.kind, place.weight);
    held_kind := place.kind; held_weight := held_weight + place.weight;
    IF place.listens OR place.app = caller THEN
      wakes := wakes || jsonb_build_array(place.app, encode(lock_key, 'hex'));
    END IF;
  END LOOP;
  RETURN wakes;
END $$;

-- Returns { ttlMs, holders, waiting }, or NULL.
CREATE OR REPLACE FUNCTION ${s}.nest_lock_inspect(lock_key bytea, caller text)
RETURNS jsonb LANGUAGE plpgsql AS $$
BEGIN
  RETURN (
    WITH entry AS (
      SELECT * FROM ${s}.nest_locks WHERE key = lock_key ORDER BY generation DESC LIMIT 1)
    SELECT jsonb_build_object(
      'ttlMs', greatest(floor(date_part('epoch', max(expires_at) - clock_timestamp()) * 1000), 0),
      'holders', jsonb_agg(${s}.nest_lock_describe(holder) ORDER BY token),
      'waiting', (
        SELECT coalesce(sum(place.waiting), 0) FROM entry, unnest(entry.queue) place
        WHERE place.app <> caller AND place.expires_at > clock_timestamp()))
    FROM ${s}.nest_lock_holders holder
    WHERE key = lock_key AND generation = (SELECT generation FROM entry) HAVING count(*) > 0);
END $$;
`;
