import assert from 'node:assert/strict';
import { randomUUID } from 'node:crypto';
import { setTimeout as sleep } from 'node:timers/promises';
import { EXCLUSIVE } from '../../core/options/lock-mode.js';
import type { AcquireOutcome, AcquireRequest, Claim } from '../../core/store.js';
import type { LockStore, StoreConnection } from '../../core/store.js';

/** Longer than any test runs. */
export const LONG_MS = 60_000;
/** How much later than it should a thing may happen. A busy machine must not fail a sound store. */
const PATIENCE_MS = 3000;

export type Checks = Record<string, (fixture: Fixture) => Promise<void>>;
export type Grant = Claim & { token: number; sentAt: number };

/** One connection, used as the engine would use it. Requests are for the test's key by default. */
export class App {
  readonly store: StoreConnection;
  private readonly appId = randomUUID();
  private claims = 0;

  constructor(
    store: LockStore,
    private readonly key: string,
    keyPrefix: string,
  ) {
    const ignore = (): void => undefined;
    this.store = store.connect({
      appId: this.appId,
      keyPrefix,
      commandTimeoutMs: 10_000,
      logger: { warn: ignore, error: ignore },
      warnOnce: ignore,
      wake: ignore,
      reconnected: ignore,
    });
  }

  claim(fields: Partial<Claim> = {}): Claim {
    const owner = `${this.appId}:${++this.claims}`;
    return { owner, mode: EXCLUSIVE, leaseMs: LONG_MS, label: 'conformance', ...fields };
  }

  ask(claims = [this.claim()], request: Partial<AcquireRequest> = {}): Promise<AcquireOutcome> {
    const defaults = { key: this.key, spareTokens: 0, waiting: 0, pollMs: LONG_MS };
    return this.store.acquire({ ...defaults, claims, ...request });
  }

  async tryTake(
    fields?: Partial<Claim>,
    request?: Partial<AcquireRequest>,
  ): Promise<Grant | undefined> {
    const [claim, sentAt] = [this.claim(fields), performance.now()];
    const { granted, token } = await this.ask([claim], request);
    return granted === 0 ? undefined : { ...claim, token, sentAt };
  }

  async take(fields?: Partial<Claim>, request?: Partial<AcquireRequest>): Promise<Grant> {
    const grant = await this.tryTake(fields, request);
    assert.ok(grant, 'The store refused a claim that nothing stood in the way of.');
    return grant;
  }

  async isRefused(fields?: Partial<Claim>, request?: Partial<AcquireRequest>): Promise<void> {
    assert.ok(!(await this.tryTake(fields, request)), 'The store granted a key that was taken.');
  }

  /** Asks until the key is free, and checks that this was `ms` after `since`, and no sooner. */
  async takeAfter(since: number, ms: number): Promise<Grant & { refusedAt: number }> {
    for (let refusedAt = since; ;) {
      const askedAt = performance.now();
      const grant = await this.tryTake();
      const elapsed = performance.now() - since;
      // The engine allows for a clock that runs 1% fast, and for whole milliseconds.
      assert.ok(!grant || elapsed >= ms * 0.99 - 1, `What should last ${ms} ms ended early.`);
      if (grant) return { ...grant, refusedAt };
      assert.ok(askedAt <= since + ms + PATIENCE_MS, `What should last ${ms} ms did not end.`);
      refusedAt = askedAt;
      await sleep(10);
    }
  }

  /**
   * Checks that the grant which `start` makes lasts `ms`, and then takes the key. If the process
   * stalled, nobody saw whether it ended early. Then the check is repeated with a longer grant.
   */
  async takeOnExpiry(start: (ms: number) => Promise<Grant>): Promise<void> {
    for (const ms of [250, 650, 1850, 3950]) {
      const { sentAt, leaseMs, token } = await start(ms);
      const next = await this.takeAfter(sentAt, leaseMs);
      assertRises(token, next.token);
      if (next.refusedAt >= sentAt + 0.8 * leaseMs) return;
      await this.release(next);
    }
    assert.fail('No request was refused near the end of a grant.');
  }

  /** Takes a short lease on which `use` succeeds. It may fail only if the lease had run out. */
  async takeBriefly(
    use: (grant: Grant) => Promise<unknown>,
    fields?: Partial<Claim>,
  ): Promise<Grant> {
    for (let leaseMs = 100; ; leaseMs *= 2) {
      const grant = await this.take({ ...fields, leaseMs });
      if (await use(grant)) return grant;
      const isOver = performance.now() - grant.sentAt >= leaseMs * 0.99 - 1;
      assert.ok(isOver && leaseMs < PATIENCE_MS, 'The store did not find a live grant.');
      await this.release(grant);
    }
  }

  renew({ owner }: Claim, ms = LONG_MS): Promise<boolean> {
    return this.store.renew(this.key, owner, ms);
  }

  release({ owner }: Claim, key = this.key): Promise<boolean> {
    return this.store.release(key, owner);
  }
}

/** What one test works with: a key that no other run uses, and three apps. */
export class Fixture {
  readonly key = `conformance:${randomUUID()}`;
  private readonly apps: App[] = [];
  readonly a: App;
  readonly b: App;
  readonly c: App;

  constructor(private readonly store: LockStore) {
    [this.a, this.b, this.c] = [this.connect(), this.connect(), this.connect()];
  }

  connect(keyPrefix = 'lock:'): App {
    const app = new App(this.store, this.key, keyPrefix);
    this.apps.push(app);
    return app;
  }

  async check(): Promise<void> {
    await Promise.all(this.apps.map(async ({ store }) => store.check?.()));
  }

  /** Closes one app ahead of the others. */
  async disconnect(app: App): Promise<void> {
    this.apps.splice(this.apps.indexOf(app), 1);
    await app.store.close(PATIENCE_MS);
  }

  async close(): Promise<void> {
    await Promise.all(this.apps.map(({ store }) => store.close(PATIENCE_MS)));
  }
}

/** Waits until a short grant is over, without a request that might clear it away. */
export function outlast({ leaseMs }: Grant): Promise<void> {
  return sleep(leaseMs * 1.01 + 20);
}

export function assertRises(earlier: number, later: number): void {
  assert.ok(Number.isSafeInteger(later), `The token ${later} is not a safe integer.`);
  assert.ok(later > earlier, `The token ${later} does not exceed ${earlier}.`);
}
