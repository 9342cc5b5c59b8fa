import { randomUUID } from 'node:crypto';
import type { Cluster, Redis } from 'ioredis';
import { RESERVED } from '../../../core/options/keys.js';
import type { KeyNames } from '../format.js';
import { CLUSTER_HINT } from './failures.js';

/** Two shards go unnoticed if all of this many random keys belong to one: once in 16 million. */
const SAMPLES = 24;

const TWO_SLOTS = /CROSSSLOT|same (hash )?slot/;

// A full Redis lets a script write if it deletes first.
const WRITE = "redis.call('DEL', KEYS[1]) redis.call('SET', KEYS[1], 1, 'PX', 60000)";
const FIND = "return redis.call('EXISTS', KEYS[#KEYS])";
const REMOVE = "return redis.call('DEL', KEYS[1])";

/**
 * Finds out, before the first request, whether a single address leads to several shards. Some such
 * endpoints refuse a script with keys of two slots. Others send it to the shard of its first key and
 * say nothing, and two apps would then look for one lock on different shards.
 */
export class ShardCheck {
  isDone = false;

  constructor(
    private readonly names: KeyNames,
    /** The command line must also work where the check's write is refused. */
    private readonly toleratesRefusal: boolean,
  ) {}

  async run(client: Redis | Cluster): Promise<void> {
    if (this.isDone) return;
    const isSharded = await this.findShards(client).catch((error: Error) => {
      const isRefusal = error.name === 'ReplyError' && !error.message.startsWith('NOAUTH');
      if (this.toleratesRefusal && isRefusal) return false;
      throw error;
    });
    this.isDone = true;
    if (isSharded) this.names.topology = 'shards';
  }

  private async findShards(client: Redis | Cluster, triesLeft = 2): Promise<boolean> {
    const newKey = (): string => this.names.lock(`${RESERVED}probe:${randomUUID()}`);
    const [probe, samples] = [newKey(), Array.from({ length: SAMPLES }, newKey)];
    const [written, found, removed] = await Promise.all([
      orError(client.eval(WRITE, 1, probe)),
      Promise.all(samples.map((first) => orError(client.eval(FIND, 2, first, probe)))),
      orError(client.eval(REMOVE, 1, probe)),
    ]);
    const errors = [written, ...found].filter(
      (reply): reply is Error => typeof reply === 'object' && reply !== null,
    );
    if (errors.some(({ message }) => TWO_SLOTS.test(message))) {
      await refuseClusterNode(client, samples);
      return true;
    }
    if (errors[0]) throw errors[0];
    if (removed !== 0) return found.includes(0);
    // The key was flushed or evicted meanwhile, so missing it says nothing.
    if (triesLeft > 0) return this.findShards(client, triesLeft - 1);
    throw new Error('It loses keys as soon as they are written. Its memory may be full');
  }
}

/** One node of several refuses two slots as well, but does not serve every key. */
async function refuseClusterNode(client: Redis | Cluster, keys: string[]): Promise<void> {
  await Promise.all(keys.map((key) => client.eval(FIND, 1, key))).catch((error: Error) => {
    throw error.message.startsWith('MOVED') ? new Error(CLUSTER_HINT) : error;
  });
}

function orError(reply: Promise<unknown>): Promise<unknown> {
  return reply.catch((error: unknown) => error);
}
