import { LockError } from './errors.js';
import type { LockInfo } from './lock.js';
import { foldedKeys, USER_PREFIX } from './options/folded-keys.js';
import { checkKey, RESERVED } from './options/keys.js';
import type { IdType } from './options/user-asset-key.js';
import { badSetting } from './options/values.js';
import type { Runtime } from './runtime/runtime.js';
import { askStore, unsupported } from './runtime/store-calls.js';
import { unavailable } from './waiting/wait-errors.js';

/** What an operator does with locks, without holding one. */
export class Inspector {
  constructor(
    private readonly runtime: Runtime,
    private readonly defaultIdType: IdType | undefined,
  ) {}

  async isLocked(key: string, idType?: IdType): Promise<boolean> {
    const { store } = this.runtime;
    for (const each of this.keysOf(key, idType)) {
      const answer = store.isLocked
        ? askStore(key, () => store.isLocked!(each))
        : this.describe(each, key);
      if (await answer) return true;
    }
    return false;
  }

  async inspect(key: string): Promise<LockInfo | null> {
    const infos = await Promise.all(this.keysOf(key).map((each) => this.describe(each, key)));
    const held = infos.filter((info) => info !== null);
    if (held.length === 0) return null;
    return { ...held[0]!, key, waiting: held.reduce((sum, { waiting }) => sum + waiting, 0) };
  }

  async *list(prefix = ''): AsyncIterable<LockInfo> {
    if (typeof prefix !== 'string') throw badSetting('prefix', 'a string', prefix);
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

  async forceUnlock(key: string, idType?: IdType): Promise<boolean> {
    const keys = this.keysOf(key, idType);
    const { store, queues } = this.runtime;
    if (!store.forceUnlock) throw unsupported('forceUnlock', 'forceUnlock');
    const freed = await Promise.all(
      keys.map((each) => askStore(key, () => store.forceUnlock!(each))),
    );
    await Promise.all(keys.map((each) => queues.recheck(each)));
    return freed.includes(true);
  }

  /** The keys that a call on `key` would take. */
  private keysOf(key: string, idType?: IdType): string[] {
    checkKey(key);
    return [key, ...this.fold(key, idType)];
  }

  private fold(key: string, idType = this.defaultIdType): readonly string[] {
    return foldedKeys(key, idType);
  }

  private async *pages(prefix: string): AsyncIterable<string[]> {
    const { store } = this.runtime;
    if (!store.keys) throw unsupported('list', 'keys');
    try {
      yield* store.keys(prefix);
    } catch (error) {
      throw error instanceof LockError ? error : unavailable(`${prefix}*`, error);
    }
  }

  private async describe(key: string, typed = key): Promise<LockInfo | null> {
    const { store, queues } = this.runtime;
    if (!store.inspect) throw unsupported('inspect, isLocked and list', 'inspect');
    const info = await askStore(typed, () => store.inspect!(key));
    return info && queues.addLocalFacts(info);
  }
}
