/*
 * The hold-off with no option set, and reinstate.lua, for the Spin model checker.
 *
 * A holder has a key, on a lease that never expires. The server is replaced, with no data or with a
 * copy from any earlier time, and each time the holder reconnects before the next. Two properties:
 *
 * - If the holder reconnects promptly, and the rival knew an earlier server, the rival never gets
 *   the key and the holder never loses it.
 * - With a holder that is any amount late, and a rival that is new, a lock is never put back after
 *   the rival has had the key. So its holder is always told.
 *
 * The environment variable VARIANT picks the protocol as it is, or with one part taken out.
 */
#define RECONNECT 1 /* A prompt holder is back within this long. */
#define END 8
#define FAULTS 3

#define PROMPT 0
#define TOO_SHORT 1
#define NO_SEEN_ID 2
#define NO_PUT_BACK 3
#define NO_RUN_ID 4
#define LATE 5
#define LATE_NO_COUNTER 6
#define SLOWS_FIRST_USE 7 /* Takes any server without a marker for a restart. */

#define IS_LATE (variant == LATE || variant == LATE_NO_COUNTER)
#define BRIEF (variant == TOO_SHORT -> RECONNECT : RECONNECT + 1)
#define HOLDS_OFF (data.noticed > 0 && clock < data.noticed + BRIEF)
#define HOLDER_TOKEN 1
#define RIVAL_TOKEN 2

typedef Data { bit is_locked; byte counter, marked_id, noticed }

Data data, old;
byte variant, clock = 1, run_id = 1, replaced_at;
/* The server that each app last knew, or 0. */
byte holder_saw, rival_saw;
bit holds, rival_had_key;

inline copy(to, from) {
  to.is_locked = from.is_locked; to.counter = from.counter;
  to.marked_id = from.marked_id; to.noticed = from.noticed
}

inline survey(saw) {
  if
  :: data.marked_id == 0 || data.marked_id != run_id && variant != NO_RUN_ID ->
    data.noticed = (data.marked_id != 0 || variant == SLOWS_FIRST_USE -> clock : 0);
    data.marked_id = run_id
  :: else
  fi;
  if
  :: saw != 0 && saw != data.marked_id && data.noticed == 0 && variant != NO_SEEN_ID ->
    data.noticed = clock
  :: else
  fi;
  saw = run_id
}

init {
  d_step {
    c_code { now.variant = atoi(getenv("VARIANT")); };
    survey(rival_saw); copy(old, data); survey(holder_saw);
    assert(!HOLDS_OFF);
    data.is_locked = 1; data.counter = HOLDER_TOKEN; holds = 1
  }
  do
  :: d_step { clock < END && (IS_LATE || holder_saw == run_id || clock < replaced_at + RECONNECT); clock++ }
  :: d_step { copy(old, data) }
  :: atomic {
      run_id <= FAULTS && holder_saw == run_id; run_id++; replaced_at = clock;
      if
      :: copy(data, old)
      :: data.is_locked = 0; data.counter = 0; data.marked_id = 0; data.noticed = 0
      fi
    }
  :: d_step { IS_LATE; rival_saw = 0 } /* The rival is started anew. */
  :: d_step { /* The rival takes the key, and releases it. */
      survey(rival_saw);
      if
      :: !data.is_locked && !HOLDS_OFF ->
        data.counter = RIVAL_TOKEN; rival_had_key = 1;
        assert(IS_LATE)
      :: else
      fi
    }
  :: d_step { /* The holder reconnects, and renews. */
      holder_saw != run_id; survey(holder_saw);
      if
      :: holds && !data.is_locked ->
        holds = HOLDS_OFF && variant != NO_PUT_BACK &&
          (data.counter < RIVAL_TOKEN || variant == LATE_NO_COUNTER);
        data.is_locked = holds
      :: else
      fi;
      assert(holds || IS_LATE);
      assert(!(holds && rival_had_key))
    }
  od
}
