// An async context says where a call came from, not who waits for it: listeners, calls without
// `await` and the next job of a shared queue all inherit the holder's. V8's async stack does say so.
// It follows `await`, `then` and `Promise.all` from the running function to those that wait for it,
// and ends at a promise that has settled, or has no reaction or several.

const FIRST_FRAMES = 16;

/** Runs `work` and awaits it in a function of this name, which no minifier can change. */
export function awaitAs<T>(name: string, work: () => T | PromiseLike<T>): Promise<T> {
  // Without `await`, the function would be gone from the stack.
  const frame = async (): Promise<T> => await work();
  return Object.defineProperty(frame, 'name', { value: name })();
}

/** Lets the caller's callers attach to its promise. Timers would not do, as tests replace them. */
export async function microtasks(count: number): Promise<void> {
  for (let i = 0; i < count; i++) await Promise.resolve();
}

/**
 * The names of the functions that called the running one or wait for it, innermost first. It reads
 * little more of the stack than is used, so a look at a near frame costs the same at any depth.
 */
export function* frameNames(): Generator<string, undefined> {
  for (let read = 0, limit = FIRST_FRAMES; ; read = limit, limit *= 4) {
    const sites = callSites(limit);
    for (const site of sites.slice(read)) yield site.getFunctionName() ?? '';
    if (sites.length < limit) return;
  }
}

function callSites(limit: number): NodeJS.CallSite[] {
  // oxlint-disable-next-line typescript/unbound-method
  const { prepareStackTrace, stackTraceLimit } = Error;
  const trace: { stack?: unknown } = {};
  try {
    Reflect.set(Error, 'prepareStackTrace', (_: Error, sites: unknown) => sites);
    Reflect.set(Error, 'stackTraceLimit', limit);
    Error.captureStackTrace(trace, callSites);
    // Where `Error` is frozen, this is text. Nobody is then seen to wait, which is the safe side.
    return Array.isArray(trace.stack) ? trace.stack : [];
  } finally {
    Reflect.set(Error, 'prepareStackTrace', prepareStackTrace);
    Reflect.set(Error, 'stackTraceLimit', stackTraceLimit);
  }
}
