import { PLACE_GRACE_MS } from '../../../core/store.js';
import { CHANGES_PER_GENERATION } from './rows.js';

/**
 * Both functions take `{ kind, claims: [{ owner, ms, label, weight }], spare, waiting, pollMs,
 * listens }`. A token is the largest of the key's last plus one, the clock and `least_token`.
 */
export const acquire = (s: string): string => `
-- The usual case: an exclusive claim on a key that nobody holds or waits for, and that is in its
-- first generation. Returns the token, or NULL. The last token is read under the row's lock.
CREATE OR REPLACE FUNCTION ${s}.nest_lock_take_free(
  lock_key bytea, request jsonb, least_token bigint)
RETURNS bigint LANGUAGE plpgsql AS $$
DECLARE
  moment timestamptz := clock_timestamp();
  first_token bigint := greatest(${s}.nest_lock_micros(moment), least_token);
  spare integer := request->'spare';
  claim jsonb := request->'claims'->0;
  new_owner text := claim->>'owner';
  new_label text := claim->>'label';
  expiry timestamptz := ${s}.nest_lock_after(claim->>'ms');
  is_new boolean;
BEGIN
  INSERT INTO ${s}.nest_locks AS old (key, last_token, owner, token, label, since, expires_at)
  SELECT lock_key, first_token + spare, new_owner, first_token, new_label, moment, expiry
  WHERE (SELECT generation FROM ${s}.nest_locks WHERE key = lock_key AND generation < 'infinity'
    ORDER BY 1 DESC LIMIT 1) IS NULL
  ON CONFLICT (key, generation) DO UPDATE SET
    token = greatest(old.last_token + 1, first_token),
    last_token = greatest(old.last_token + 1, first_token) + spare,
    owner = new_owner, label = new_label, since = moment, expires_at = expiry,
    changes = old.changes + 1
  WHERE old.owner IS NULL AND old.shared_until IS NULL AND cardinality(old.queue) = 0
    AND old.changes < ${CHANGES_PER_GENERATION}
  RETURNING token, changes = 0 INTO first_token, is_new;
  IF is_new IS NOT TRUE THEN RETURN first_token; END IF;
  RETURN CASE WHEN NOT ${s}.nest_lock_undo_duplicate(lock_key) THEN first_token END;
END $$;

-- Returns { granted, token }, and with a refusal also { retryInMs, holder, heldMs }.
CREATE OR REPLACE FUNCTION ${s}.nest_lock_acquire(
  lock_key bytea, app text, request jsonb, least_token bigint)
RETURNS jsonb LANGUAGE plpgsql AS $$
DECLARE
  wanted text := request->>'kind';
  claims jsonb := request->'claims';
  asked integer := jsonb_array_length(claims);
  waiting integer := request->'waiting';
  entry ${s}.nest_locks := ${s}.nest_lock_entry(lock_key);
  holder ${s}.nest_lock_holders;
  moment timestamptz := clock_timestamp();
  place ${s}.nest_lock_place;
  mine ${s}.nest_lock_place;
  ahead ${s}.nest_lock_place[] := '{}';
  behind ${s}.nest_lock_place[] := '{}';
  ahead_kind text; ahead_weight bigint;
  all_kind text; all_weight bigint;
  retry_at timestamptz;
  claim jsonb; claim_weight bigint;
  granted integer := 0;
  first_token bigint;
BEGIN
  -- What has expired is removed, so that it stays gone if the clock is set back.
  IF entry.expires_at <= moment THEN entry.owner := NULL; END IF;
  IF entry.owner IS NOT NULL THEN
    ahead_kind := 'write:1'; ahead_weight := 1; retry_at := entry.expires_at;
  ELSIF entry.shared_until IS NOT NULL THEN
    DELETE FROM ${s}.nest_lock_shares
    WHERE key = lock_key AND generation = entry.generation AND expires_at <= moment;
    SELECT min(kind), sum(weight), min(expires_at), max(expires_at)
    INTO ahead_kind, ahead_weight, retry_at, entry.shared_until
    FROM ${s}.nest_lock_shares WHERE key = lock_key AND generation = entry.generation;
  END IF;
  ahead_weight := coalesce(ahead_weight, 0);
  all_kind := ahead_kind; all_weight := ahead_weight;

  -- Earlier waiters count as if they held the key already, so that nobody overtakes them.
  FOREACH place IN ARRAY entry.queue LOOP
    CONTINUE WHEN place.expires_at <= moment;
    IF place.app = app THEN mine := place; CONTINUE; END IF;
    all_kind := ${s}.nest_lock_join(all_kind, place.kind);
    all_weight := all_weight + place.weight;
    IF mine.app IS NULL THEN
      ahead := ahead || place;
      ahead_kind := all_kind; ahead_weight := all_weight;
      retry_at := least(retry_at, place.expires_at);
    ELSE
      behind := behind || place;
    END IF;
  END LOOP;

  first_token := greatest(entry.last_token + 1, ${s}.nest_lock_micros(moment), least_token);
  WHILE granted < asked LOOP
    claim := claims->granted;
    claim_weight := claim->'weight';
    -- Claims beyond those that the app's place stands for go behind everybody.
    EXIT WHEN NOT CASE WHEN granted < mine.size
      THEN ${s}.nest_lock_admits(ahead_kind, ahead_weight, wanted, claim_weight)
      ELSE ${s}.nest_lock_admits(all_kind, all_weight, wanted, claim_weight) END;
    IF wanted = 'write:1' THEN
      entry.owner := claim->>'owner'; entry.label := claim->>'label';
      entry.token := first_token; entry.since := moment;
      entry.expires_at := ${s}.nest_lock_after(claim->>'ms');
    ELSE
      INSERT INTO ${s}.nest_lock_shares
      VALUES (lock_key, claim->>'owner', wanted, claim_weight, first_token + granted,
        claim->>'label', moment, ${s}.nest_lock_after(claim->>'ms'), entry.generation)
      RETURNING greatest(entry.shared_until, expires_at) INTO entry.shared_until;
    END IF;
    ahead_kind := wanted; ahead_weight := ahead_weight + claim_weight;
    all_kind := ${s}.nest_lock_join(all_kind, wanted); all_weight := all_weight + claim_weight;
    granted := granted + 1;
    entry.last_token := first_token + granted - 1 + (request->'spare')::integer;
  END LOOP;

  -- An app that has been served goes to the back.
  IF granted > 0 THEN ahead := ahead || behind; behind := '{}'; END IF;
  IF granted < asked AND waiting > 0 THEN
    place := ROW(app, wanted, claim_weight,
      CASE WHEN cardinality(behind) > 0 THEN mine.size ELSE asked - granted END,
      waiting - granted, (request->'listens')::boolean,
      ${s}.nest_lock_after(request->>'pollMs') + interval '${PLACE_GRACE_MS} milliseconds');
    ahead := ahead || place;
  END IF;
  UPDATE ${s}.nest_locks SET
    last_token = entry.last_token, owner = entry.owner, token = entry.token, label = entry.label,
    since = entry.since, expires_at = entry.expires_at, shared_until = entry.shared_until,
    queue = ahead || behind, changes = changes + greatest(granted, 1)
  WHERE key = lock_key AND generation = entry.generation;

  IF granted = asked THEN RETURN jsonb_build_object('granted', granted, 'token', first_token); END IF;
  SELECT * INTO holder FROM ${s}.nest_lock_holders
  WHERE key = lock_key AND generation = entry.generation LIMIT 1;
  RETURN jsonb_strip_nulls(jsonb_build_object(
    'granted', granted,
    'token', CASE WHEN granted > 0 THEN first_token ELSE 0 END,
    'retryInMs', ceil(date_part('epoch', retry_at - moment) * 1000),
    'holder', CASE WHEN FOUND THEN ${s}.nest_lock_describe(holder) END,
    'heldMs', ceil(date_part('epoch', moment - holder.since) * 1000)));
END $$;
`;
