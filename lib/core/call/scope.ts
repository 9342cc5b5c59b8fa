// Ids rise from the outside in. So one id, a "reach", stands for a scope and all those within it.

/** The reach that covers no scope. */
export const NO_SCOPE = Infinity;

/** A look at the async stack passes this many scopes before it goes by what an earlier look saw. */
const MAX_FRESH_SCOPES = 16;

let scopeCount = 0;

/** What a scope needs to know of a hold. */
export interface ScopedHold {
  readonly key: string;
  /** `taken`: it has the lease, but its call still waits for other keys. */
  readonly state: 'waiting' | 'taken' | 'held' | 'ended';
  readonly isNamed: boolean;
}

/** What `AsyncLocalStorage` carries: a scope, and what `reenter` has permitted there. */
export interface ScopeContext<H extends ScopedHold> {
  readonly scope: Scope<H>;
  /** Calls may join these scopes' locks, awaited or not. */
  readonly reach: number;
  readonly isInReenter: boolean;
}

/**
 * The locks that a function runs under: those of its own call, and those of the enclosing scopes.
 * A closed scope keeps nothing alive, and a look-up does not get slower with depth.
 */
export class Scope<H extends ScopedHold> implements ScopeContext<H> {
  readonly scope: Scope<H> = this;
  readonly reach = NO_SCOPE;
  readonly isInReenter = false;
  readonly id = ++scopeCount;
  readonly outermostId: number;
  /** This scope, and those around it that gave its call permission. All wait for what it waits for. */
  readonly ownReach: number;
  isOpen = true;
  /** The work is a subscription to an Observable. */
  isSubscription = false;

  /** What the last look from this scope saw. It keeps looks at a far holder from costing more. */
  seenReach = NO_SCOPE;
  /** This call's holds by key, and those that earlier look-ups found further out. */
  private known: Map<string, H> | undefined;
  /** For each key, how many open scopes under the same outermost one hold it. Set on first nesting. */
  private keyCounts: Map<string, number> | undefined;

  constructor(
    public holds: readonly H[],
    private parent: Scope<H> | undefined,
    permittedReach: number,
    private readonly mark: FrameMark,
    /** Starts the names of one engine's marks. */
    private readonly framePrefix: string,
  ) {
    mark[Symbol.toStringTag] = framePrefix + this.id;
    this.outermostId = parent?.outermostId ?? this.id;
    this.ownReach = Math.min(permittedReach, this.id);
    if (!parent) return;
    parent.keyCounts ??= new Map(parent.holds.map(({ key }) => [key, 1]));
    this.keyCounts = parent.keyCounts;
    this.count(1);
  }

  /** This scope, or else the nearest one around it, that is still open. */
  get nearestOpen(): Scope<H> | undefined {
    return this.isOpen ? this : this.enclosing;
  }

  get enclosing(): Scope<H> | undefined {
    while (this.parent && !this.parent.isOpen) this.parent = this.parent.parent;
    return this.parent;
  }

  /** Runs more of the holder's work, in a function by which the async stack shows what it waits for. */
  awaitWork<T>(work: () => T | PromiseLike<T>): Promise<T> {
    return awaitMarked.call(this.mark, work) as Promise<T>;
  }

  /**
   * The reach of the scopes, from this one outwards and without a gap, that are waiting for the
   * running function. That must have awaited something, or its callers would count as waiting too.
   * The search ends at the scope with id `wanted`.
   */
  reachOfWaiting(wanted: number): number {
    let reach = NO_SCOPE;
    let passed = 0;
    const first = this.nearestOpen;
    let next = first;
    for (const site of frames()) {
      if (!next) break;
      if (site.getTypeName() !== next.frameName) continue;
      reach = Math.min(next.ownReach, ++passed > MAX_FRESH_SCOPES ? next.seenReach : NO_SCOPE);
      if (reach <= wanted) break;
      while (next && next.id >= reach) next = next.enclosing;
    }
    if (first) first.seenReach = reach;
    return reach;
  }

  /** Whether the stack shows that the running code is another holder's. Often it shows no holder. */
  isBorrowed(): boolean {
    let isOthers = false;
    for (const site of frames()) {
      // A function that was bound to its context is rightly there, whoever calls it.
      if (site.getFunctionName() === 'runInAsyncScope') break;
      const name = site.getTypeName();
      if (!name?.startsWith(this.framePrefix)) continue;
      if (name === this.frameName) return false;
      for (let scope = this.enclosing; scope; scope = scope.enclosing) {
        if (name === scope.frameName) return false;
      }
      isOthers = true;
    }
    return isOthers;
  }

  close(): void {
    this.count(-1);
    this.isOpen = false;
    this.holds = [];
    this.known = undefined;
    // Or work that keeps rescheduling itself would keep all its earlier scopes in memory.
    this.parent = this.enclosing;
  }

  /** The innermost running hold on `key`. Only for an open scope. */
  find(key: string): H | undefined {
    if (this.keyCounts && !this.keyCounts.has(key)) return undefined;
    let hold = this.lookUp(key);
    for (let outer = this.enclosing; outer && !hold; outer = outer.enclosing) {
      hold = outer.lookUp(key);
    }
    if (hold) this.known!.set(key, hold);
    return hold;
  }

  /** Every running hold, innermost first. */
  *running(): Generator<H, undefined> {
    for (let scope = this.nearestOpen; scope; scope = scope.enclosing) {
      for (const hold of scope.holds) if (hold.state === 'held') yield hold;
    }
  }

  /** A key other than `key` that this scope runs under. */
  otherKey(key: string): string | undefined {
    if (this.keyCounts?.size === 1) return undefined;
    for (const hold of this.running()) if (hold.isNamed && hold.key !== key) return hold.key;
    return undefined;
  }

  isWithin(other: Scope<H>): boolean {
    let scope = this.nearestOpen;
    while (scope && scope !== other) scope = scope.enclosing;
    return scope !== undefined;
  }

  private get frameName(): string {
    return this.mark[Symbol.toStringTag];
  }

  private lookUp(key: string): H | undefined {
    this.known ??= new Map(this.holds.map((hold) => [hold.key, hold]));
    const hold = this.known.get(key);
    return hold?.state === 'held' ? hold : undefined;
  }

  private count(change: 1 | -1): void {
    const { keyCounts } = this;
    if (!keyCounts) return;
    for (const { key } of this.holds) {
      const count = (keyCounts.get(key) ?? 0) + change;
      if (count > 0) keyCounts.set(key, count);
      else keyCounts.delete(key);
    }
  }
}

// An async context says where a call came from, not who waits for it: listeners, calls without
// `await` and the next job of a shared queue all inherit the holder's. V8's async stack does say so.
// It follows `await`, `then` and `Promise.all` from the running function to those that wait for it,
// and ends at a promise that has settled, or has no reaction or several.

const FIRST_FRAMES = 16;

/**
 * The `this` of a function that waits for a holder's work. The stack gives the tag of a plain object as
 * its type's name, which no minifier can change. The scope sets it.
 */
export interface FrameMark {
  [Symbol.toStringTag]: string;
}

async function awaitMarked(this: FrameMark, work: () => unknown): Promise<unknown> {
  // Without `await`, the function would be gone from the stack.
  return await work();
}

/**
 * The functions that called the running one or wait for it, innermost first. It reads little more of
 * the stack than is used, so a look at a near frame costs the same at any depth.
 */
function* frames(): Generator<NodeJS.CallSite, undefined> {
  for (let read = 0, limit = FIRST_FRAMES; ; read = limit, limit *= 4) {
    const sites = callSites(limit);
    yield* sites.slice(read);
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
