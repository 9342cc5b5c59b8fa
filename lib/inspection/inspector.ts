import { LockError } from '../core/errors.js';
import type { LockInfo } from '../core/lock.js';
import type { IdType } from '../core/options/call-options.js';
import { foldedKeys, USER_PREFIX } from '../core/options/folded-keys.js';
import { checkKey, RESERVED } from '../core/options/keys.js';
import { badSetting } from '../core/options/values.js';
import type { KeyQueues } from '../core/queue/key-queues.js';
import type { StoreConnection } from '../core/store.js';
import { askStore, unavailable, unsupported } from '../core/support/failures.js';
import { type RunWindows, WINDOW_PREFIX } from '../jobs/run-windows.js';

type Window = NonNullable<LockInfo['window']>;

/** What an operator does with locks, without holding one. */
export class Inspector {
  constructor(
    private readonly store: Pick<StoreConnection, 'inspect' | 'isLocked' | 'keys' | 'forceUnlock'>,
    private readonly queues: Pick<KeyQueues, 'recheck' | 'addLocalFacts'>,
    private readonly runWindows: RunWindows,
    private readonly defaultIdType: IdType | undefined,
  ) {}

  async isLocked(key: string, idType?: IdType): Promise<boolean> {
    const { store } = this;
    for (const each of this.keysOf(key, idType)) {
      const answer = store.isLocked
        ? askStore(key, () => store.isLocked!(each))
        : this.describe(each, key);
      if (await answer) return true;
    }
    return false;
  }

  async inspect(key: string): Promise<LockInfo | null> {
    const keys = [...this.keysOf(key), WINDOW_PREFIX + key];
    const infos = await Promise.all(keys.map((each) => this.describe(each, key)));
    const window = windowOf(infos.pop());
    const held = infos.filter((info) => info !== null);
    if (held.length === 0) return window ? windowAlone(key, window) : null;
    const waiting = held.reduce((sum, info) => sum + info.waiting, 0);
    return { ...held[0]!, key, waiting, ...(window && { window }) };
  }

  async *list(prefix = ''): AsyncIterable<LockInfo> {
    if (typeof prefix !== 'string') throw badSetting('prefix', 'a string', prefix);
    const windows = await this.windows(prefix);
    for await (const info of this.heldLocks(prefix)) {
      const window = windows.get(info.key);
      windows.delete(info.key);
      yield window ? { ...info, window } : info;
    }
    for (const [key, window] of windows) yield windowAlone(key, window);
  }

  async forceUnlock(key: string, idType?: IdType): Promise<boolean> {
    const keys = [...this.keysOf(key, idType), WINDOW_PREFIX + key];
    const { store, queues, runWindows } = this;
    if (!store.forceUnlock) throw unsupported('forceUnlock', 'forceUnlock');
    runWindows.forget(WINDOW_PREFIX + key);
    const freed = await Promise.all(
      keys.map((each) => askStore(key, () => store.forceUnlock!(each))),
    );
    await Promise.all(keys.map((each) => queues.recheck(each)));
    return freed.includes(true);
  }

  private async windows(prefix: string): Promise<Map<string, Window>> {
    const windows = new Map<string, Window>();
    for await (const page of this.pages(WINDOW_PREFIX + prefix, prefix)) {
      const read = async (stored: string): Promise<void> => {
        const key = stored.slice(WINDOW_PREFIX.length);
        const window = windowOf(await this.describe(stored, key));
        if (window) windows.set(key, window);
      };
      await Promise.all(page.map(read));
    }
    return windows;
  }

  private async *heldLocks(prefix: string): AsyncIterable<LockInfo> {
    // Whether a user's key is held only as a folded key is known once all users' keys have been seen.
    const usual: LockInfo[] = [];
    const folded = new Set<string>();
    for await (const page of this.pages(prefix.startsWith(USER_PREFIX) ? USER_PREFIX : prefix)) {
      const keys = page.filter(
        (key) => !key.startsWith(RESERVED) && (key.startsWith(prefix) || this.fold(key).length > 0),
      );
      for (const info of await Promise.all(keys.map((key) => this.describe(key)))) {
        if (!info) continue;
        const others = this.fold(info.key);
        for (const key of others) folded.add(key);
        if (info.key.startsWith(USER_PREFIX) && others.length === 0) usual.push(info);
        else if (info.key.startsWith(prefix)) yield info;
      }
    }
    yield* usual.filter(({ key }) => !folded.has(key));
  }

  /** The keys that a call on `key` would take. */
  private keysOf(key: string, idType?: IdType): string[] {
    checkKey(key);
    return [key, ...this.fold(key, idType)];
  }

  private fold(key: string, idType = this.defaultIdType): readonly string[] {
    return foldedKeys(key, idType);
  }

  private async *pages(prefix: string, typed = prefix): AsyncIterable<string[]> {
    const { store } = this;
    if (!store.keys) throw unsupported('list', 'keys');
    try {
      yield* store.keys(prefix);
    } catch (error) {
      throw error instanceof LockError ? error : unavailable(`${typed}*`, error);
    }
  }

  private async describe(key: string, typed = key): Promise<LockInfo | null> {
    const { store, queues } = this;
    if (!store.inspect) throw unsupported('inspect, isLocked and list', 'inspect');
    const info = await askStore(typed, () => store.inspect!(key));
    return info && queues.addLocalFacts(info);
  }
}

function windowOf(marker: LockInfo | null | undefined): Window | undefined {
  const ranBy = marker?.holders[0];
  return ranBy && { ranBy, ttlMs: marker.ttlMs };
}

function windowAlone(key: string, window: Window): LockInfo {
  return { key, ttlMs: window.ttlMs, holders: [], waiting: 0, window };
}
