/** All that happened in a run. Times are on the shared monotonic clock, unless named `wall`. */
export class History {
  /** By id. `until` is the last moment at which the lock claimed to be held, if it ever did. */
  holds = new Map();
  calls = [];
  /** How each call of a ledger's worker ended. */
  bookings = [];
  /** The names of the processes that were killed. */
  killed = new Set();
  /** Each time the store forgot, or may have forgotten, what it had granted on some `keys`. */
  dataLosses = [];
  /** What was seen to be wrong on the spot. */
  complaints = [];

  record(message) {
    const { type } = message;
    if (type === 'enter') this.holds.set(message.id, message);
    else if (type === 'held') this.holds.get(message.id).until = message.at;
    else if (type === 'call') this.calls.push(message);
    else if (type === 'booking') this.bookings.push(message);
    else this.complaints.push(message.text);
  }
}
