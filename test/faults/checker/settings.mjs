export const LEASE_MS = 600;
/** The library's own, which the ledger's workers keep. */
export const DEFAULT_LEASE_MS = 20_000;
export const COMMAND_TIMEOUT_MS = 250;
export const HOLD_OFF_MS = 500;
export const WINDOW_MS = 300;
export const POOL_LIMIT = 4;
export const PREFIX = 'lock:';

/** The keys that workers contend for. */
export const KEYS = [
  'hot:a',
  'hot:b',
  'slow:a',
  'slow:b',
  'payout:a',
  'payout:b',
  'book',
  'pool',
  'job',
  'leader',
];

/** Milliseconds on the machine's monotonic clock, which all its processes share. */
export const now = () => Number(process.hrtime.bigint()) / 1e6;
