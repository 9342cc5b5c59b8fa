/*
 * The protocol of lib/stores/redis/scripts/hold-off.lua with holdOffMs, for the Spin model checker.
 *
 * A holder takes a key and renews it, and a rival asks for it afterwards. The lease never expires,
 * so only the hold-off protects. Requests and replies take any time. The property: once the rival
 * has been granted the key, the holder does not count on its own grant.
 *
 * The environment variable VARIANT picks the protocol as it is, or with one part taken out.
 */
#define TRUST 2 /* How long a holder counts on one confirmation. */
#define LAG 1   /* How long a cut-off primary goes on renewing. */
#define START 2 /* Both servers have been up for this long when the model begins. */
#define END 8
#define FAULTS 3

#define WHOLE 0
#define TOO_SHORT 1
#define NO_RUN_ID 2
#define NO_REPLID 3
#define NO_FLUSH_COUNT 4
#define PROMOTION_FROM_START 5
#define TRUST_FROM_REPLY 6
#define CUT_OFF 7
#define CUT_OFF_NO_LAG 8
#define NEVER_GRANTS_AGAIN 9 /* A false claim, which shows that a hold-off does end. */

#define HOLD_OFF (variant == TOO_SHORT -> TRUST - 1 : TRUST)
#define IS_CUT_OFF (variant == CUT_OFF || variant == CUT_OFF_NO_LAG)
#define MAY_GRANT (!data.is_locked && clock >= data.since + HOLD_OFF)

typedef Data { bit is_locked; byte marked_run_id, marked_replid, since }

/* The primary's data, and a copy from any earlier time: a snapshot, or a replica that lags. */
Data data, old;
byte run_id = 1, replid = 1, started;
bit was_promoted, was_flushed;
/* The other server, which is the replica. */
byte other_run_id = 2, other_started;

byte variant, clock = START, faults;
byte valid_until, cut_off_until;
bit holder_was_granted, rival_is_in;

inline copy(to, from) {
  to.is_locked = from.is_locked; to.since = from.since;
  to.marked_run_id = from.marked_run_id; to.marked_replid = from.marked_replid
}

inline clear() { data.is_locked = 0; data.marked_run_id = 0; data.marked_replid = 0; data.since = 0 }

/* Each fault has an id of its own. */
inline new_replid() { faults++; replid = faults + 2 }

inline restart() { new_replid(); run_id = replid; started = clock; was_promoted = 0; was_flushed = 0 }

/* The old primary lives on as the replica, and may be promoted again. */
inline promote() {
  if
  :: IS_CUT_OFF && data.is_locked -> cut_off_until = clock + LAG
  :: else
  fi;
  new_replid(); was_promoted = 1; was_flushed = 0;
  swap = run_id; run_id = other_run_id; other_run_id = swap;
  swap = started; started = other_started; other_started = swap;
  swap = 0
}

inline check_marker() {
  if
  :: data.marked_run_id == 0 ||
     data.marked_run_id != run_id && variant != NO_RUN_ID ||
     data.marked_replid != replid && was_promoted && variant != NO_REPLID ->
    if
    :: was_promoted && variant != PROMOTION_FROM_START ->
      data.since = clock + (variant == CUT_OFF -> LAG : 0)
    :: else -> data.since = (was_flushed && variant != NO_FLUSH_COUNT -> clock : started)
    fi;
    data.marked_run_id = run_id; data.marked_replid = replid
  :: else
  fi
}

inline count_on_reply() {
  valid_until = (variant == TRUST_FROM_REPLY -> clock : sent_at) + TRUST;
  assert(!rival_is_in || clock >= valid_until);
  sent_at = 0
}

proctype Holder() {
  byte sent_at;
  sent_at = clock;
  d_step {
    check_marker();
    if :: MAY_GRANT -> data.is_locked = 1; holder_was_granted = 1 :: else fi
  }
  d_step { holder_was_granted; count_on_reply() }
  do
  :: d_step { clock < valid_until; sent_at = clock }
    if /* If neither can happen, the renewal fails, and none follows. */
    :: data.is_locked || clock <= cut_off_until
    :: d_step { /* The lock is put back, even where reinstate.lua would refuse that. */
        data.marked_run_id == run_id && clock < data.since + HOLD_OFF;
        data.is_locked = 1
      }
    fi;
    d_step { clock < valid_until; count_on_reply() } /* A lost lock stays lost. */
  od
}

proctype Environment() {
  byte swap;
  do
  :: d_step { clock < END; clock++ }
  :: d_step { check_marker() } /* Any app connects, or asks for another key. */
  :: d_step {
      holder_was_granted; check_marker();
      if
      :: MAY_GRANT ->
        rival_is_in = 1;
        assert(clock >= valid_until);
        assert(variant != NEVER_GRANTS_AGAIN)
      :: else
      fi
    }
  :: d_step { copy(old, data) }
  :: d_step { faults < FAULTS && !IS_CUT_OFF; restart(); clear() }
  :: d_step { faults < FAULTS && !IS_CUT_OFF; restart(); copy(data, old) }
  :: d_step { faults < FAULTS; faults++; was_flushed = 1; clear() }
  :: d_step { faults < FAULTS; promote(); clear() }
  :: d_step { faults < FAULTS; promote(); copy(data, old) }
  :: d_step { faults < FAULTS && !was_promoted; new_replid() } /* The first replica attaches. */
  od
}

init {
  atomic {
    c_code { now.variant = atoi(getenv("VARIANT")); };
    run Holder(); run Environment()
  }
}
