import type { Cluster, Redis } from 'ioredis';
import type { StoreError } from '../../core/store.js';
import type { Batcher } from './batcher.js';
import type { Link } from './connection/link.js';
import { isCluster, nodeOf, nodesOf } from './connection/topology.js';
import type { KeyNames } from './format.js';

/** Redis's default `min-replicas-max-lag`, for a server that won't tell its own. */
const DEFAULT_LAG_S = 10;
/** Redis counts the lag in whole seconds, and looks at it once a second. */
const LAG_MARGIN_S = 2;
const SURVEY_AGAIN_MS = 200;

/** What an app has learnt of a primary since it connected. A connection can't outlive a restart. */
interface Primary {
  readonly since: number;
  mayHoldOff: boolean;
  /** Unset until the primary is known to be fit for locks. */
  eviction?: 'none' | 'volatile';
  surveyAt: number;
}

/** The connections through which the precautions ask. */
interface SurveyedServers {
  readonly link: Link<Redis | Cluster>;
  readonly batcher: Pick<Batcher, 'add'>;
  eachPrimary(): AsyncIterable<Link<Redis | Cluster>>;
}

type SurveyReply = [id: string, holdOffLeftMs: number, eviction: string];

export interface PrecautionOptions {
  holdOffMs?: number;
  allowEviction?: boolean;
}

/**
 * The app's side of scripts/hold-off.lua and scripts/eviction.lua. After each connection, every
 * script call takes both precautions, until a survey shows which of them that primary needs.
 */
export class Precautions {
  private primaries = new Map<string, Primary>();
  private client: Redis | Cluster | undefined;
  /** For each primary, the slot of its marker. It is kept for as long as the primary has the slot. */
  private readonly markerSlots = new Map<string, number>();
  /** By the marker's slot: the id of the server that this app last knew there. */
  private readonly seenIds = new Map<number, string>();
  /** Set if Redis was down when the app first tried it. What comes up then may be a restart. */
  private unseenId: string | undefined;
  private lagS = DEFAULT_LAG_S;
  private hasAskedForLag = false;

  constructor(
    private readonly servers: SurveyedServers,
    private readonly names: KeyNames,
    private readonly options: PrecautionOptions,
  ) {}

  /** Adds the keys that a script call on `slot` needs to `keys`, and returns its argument. */
  argument(slot: number, client: Redis | Cluster, lackedScript: boolean, keys: string[]): string {
    const { names } = this;
    const { holdOffMs = 0, allowEviction } = this.options;
    const node = nodeOf(client, slot);
    let primary = this.primaryOf(client, node);
    // A proxy keeps the connection across a restart, which then shows only in this way.
    if (lackedScript && !primary.mayHoldOff) {
      this.primaries.delete(node);
      primary = this.primaryOf(client, node);
    }
    const { mayHoldOff, eviction, surveyAt } = primary;
    if (!mayHoldOff && eviction === 'none' && holdOffMs === 0) return '';
    if (surveyAt <= performance.now()) this.survey(client, node);

    // Behind one endpoint the app can't tell the shards apart, so it has no id to compare.
    const knowsServer = names.topology !== 'shards';
    const markerSlot = this.markerSlotOn(client, node);
    const marker = (mayHoldOff && knowsServer) || holdOffMs ? names.marker(markerSlot) : undefined;
    const backups = eviction === 'none' ? undefined : names.backups(slot);
    // With shards, one marker serves all of a node's slots, so it can't be among the keys.
    if (marker && !names.topology) keys.push(marker);
    if (backups) keys.push(backups);
    const seenId = knowsServer ? (this.seenIds.get(markerSlot) ?? this.unseenId) : undefined;
    const lagMs = (this.lagS + LAG_MARGIN_S) * 1000;
    const holdOff = { marker, holdOffMs, lagMs, seenId, lackedScript };
    return JSON.stringify({ ...holdOff, backups, eviction, allowEviction });
  }

  /** A hold-off starts when it is noticed. So each primary is asked now, not at its next lock. */
  onConnect(): void {
    const { servers } = this;
    if (this.options.holdOffMs && !this.hasAskedForLag) {
      this.hasAskedForLag = true;
      // Hosted Redis may refuse CONFIG for good, and then the default stands.
      this.readLag().catch((error: StoreError) => (this.hasAskedForLag = error.permanent));
    }
    const client = servers.link.client!;
    this.primaries = new Map();
    for (const node of nodesOf(client)) this.survey(client, node);
  }

  /** Whether the server of `slot` may be another one than `ms` ago. */
  mayBeNew(slot: number, ms: number): boolean {
    const { client } = this.servers.link;
    return !client || this.primaryOf(client, nodeOf(client, slot)).since >= performance.now() - ms;
  }

  onOutage(): void {
    if (!this.client) this.unseenId = 'unseen';
  }

  private primaryOf(client: Redis | Cluster, node: string): Primary {
    if (client !== this.client) [this.client, this.primaries] = [client, new Map()];
    let primary = this.primaries.get(node);
    if (!primary) {
      primary = { since: performance.now(), mayHoldOff: true, surveyAt: 0 };
      this.primaries.set(node, primary);
    }
    return primary;
  }

  private survey(client: Redis | Cluster, node: string): void {
    const primary = this.primaryOf(client, node);
    const slot = this.markerSlotOn(client, node);
    const marker = this.names.marker(slot);
    primary.surveyAt = Infinity;
    // A hash tag in the prefix keeps every key on one primary, which has a survey of its own.
    if (nodeOf(client, this.names.slot(marker)) !== node) return;
    const onReply = ([id, leftMs, eviction]: SurveyReply): void => {
      if (id) this.seenIds.set(slot, id);
      primary.mayHoldOff = leftMs !== 0;
      if (eviction === 'none' || eviction === 'volatile') primary.eviction = eviction;
      if (primary.mayHoldOff || !primary.eviction) again(leftMs > 0 ? leftMs : SURVEY_AGAIN_MS);
    };
    const again = (ms: number): void => void (primary.surveyAt = performance.now() + ms);
    const reject = (): void => again(SURVEY_AGAIN_MS);
    this.servers.batcher.add({ lock: marker, operation: ['survey'], resolve: onReply, reject });
  }

  private async readLag(): Promise<void> {
    const lags = [];
    for await (const link of this.servers.eachPrimary()) {
      const reply = await link.request((client) => client.config('GET', 'min-replicas-max-lag'));
      lags.push(Number((reply as string[])[1] ?? DEFAULT_LAG_S));
    }
    this.lagS = Math.max(0, ...lags);
  }

  /** The highest slot is the last that `redis-cli` moves away. Any slot would be safe. */
  private markerSlotOn(client: Redis | Cluster, node: string): number {
    // A slot that no node serves has no marker, and its script fails anyway.
    if (!node || !isCluster(client)) return 0;
    const kept = this.markerSlots.get(node);
    if (kept !== undefined && nodeOf(client, kept) === node) return kept;
    const slot = client.slots.findLastIndex((nodes) => nodes?.[0] === node);
    this.markerSlots.set(node, slot);
    return slot;
  }
}
