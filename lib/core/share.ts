/** How much of a key a holder takes. Mutex, read lock and semaphore differ in nothing else. */
export interface Share {
  readonly mode: 'read' | 'write';
  /** `Infinity` for plain readers. */
  readonly limit: number;
  readonly weight: number;
}

/** The only share that admits nobody else, so it can be compared by identity. */
export const EXCLUSIVE: Share = { mode: 'write', limit: 1, weight: 1 };

export function sameShare(a: Share, b: Share): boolean {
  return sameKind(a, b) && a.weight === b.weight;
}

function sameKind(a: Share, b: Share): boolean {
  return a.mode === b.mode && a.limit === b.limit;
}

/** The admission rule: shares go together if they are of one kind and stay within its limit. */
export class Load {
  private first: Share | undefined;
  private mixed = false;
  private weight = 0;

  add(share: Share): void {
    this.first ??= share;
    this.mixed ||= !sameKind(this.first, share);
    this.weight += share.weight;
  }

  admits(share: Share): boolean {
    if (this.first === undefined) return true;
    return !this.mixed && sameKind(this.first, share) && this.weight + share.weight <= share.limit;
  }
}
