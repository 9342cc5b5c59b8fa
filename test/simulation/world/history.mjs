/** Lists by key. */
export class Groups extends Map {
  add(key, item) {
    if (this.has(key)) this.get(key).push(item);
    else this.set(key, [item]);
  }

  of(key) {
    return this.get(key) ?? [];
  }
}

/** All that happened in a run, for the rules to check afterwards. Times are the virtual clock's. */
export class History {
  apps = [];
  calls = [];
  callsByKey = new Groups();
  tickets = [];
  faults = [];
  /** What the store really granted, by key. */
  grants = new Groups();
  /** The places that apps had in the store's queues, by key. */
  places = new Groups();
  violations = [];

  complain = (rule, text) => void this.violations.push({ rule, text });
}

/** One grant in the store, from its start to whatever ended it. */
export class Grant {
  /** When its owner released or transferred it. */
  returnedAt = Infinity;
  /** When a loss of data or `forceUnlock` took it from its owner. */
  removedAt = Infinity;
  /** It was removed and nothing held new grants off, so its holder may clash with the next. */
  excusesClash = false;
  /** After a loss of data, when the store began to grant again. */
  heldOffUntil = Infinity;
  /** It was removed by a loss of data, and its app put it back. */
  wasPutBack = false;

  /** `kind`: `asked` or `transferred`. `lastToken` includes the spare tokens. */
  constructor(facts) {
    const { key, app, kind, claim, from, expiresAt, token, lastToken } = facts;
    Object.assign(this, { key, app, kind, claim, from, expiresAt, token, lastToken });
  }

  get until() {
    return Math.min(this.expiresAt, this.returnedAt, this.removedAt);
  }
}

/** Whether something that lasted from `from` to `until` was going on at any time in a span. */
export function overlaps({ from, until }, start, end) {
  return from <= end && until >= start;
}
