/** How much of a key a holder takes. Mutex, read lock and semaphore differ in nothing else. */
export interface Share {
  readonly mode: 'read' | 'write';
  /** `Infinity` for plain readers. */
  readonly limit: number;
  readonly weight: number;
}

/** The only share that admits nobody else, so it can be compared by identity. */
export const EXCLUSIVE: Share = { mode: 'write', limit: 1, weight: 1 };

export function sameKind(a: Share, b: Share): boolean {
  return a.mode === b.mode && a.limit === b.limit;
}

export function sameShare(a: Share, b: Share): boolean {
  return sameKind(a, b) && a.weight === b.weight;
}

/** The admission rule: whether `share` can hold the key together with `others`. */
export function fits(share: Share, others: readonly Share[]): boolean {
  const used = others.reduce((sum, other) => sum + other.weight, 0);
  return used + share.weight <= share.limit && others.every((other) => sameKind(share, other));
}
