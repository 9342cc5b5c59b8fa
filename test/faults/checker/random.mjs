import { createHash } from 'node:crypto';

/** The same `seed` gives the same choices. */
export function seeded(seed) {
  let draws = 0;
  const fraction = () =>
    createHash('sha256').update(`${seed}:${draws++}`).digest().readUInt32BE() / 2 ** 32;
  const between = (min, max) => min + Math.floor(fraction() * (max - min + 1));
  return {
    between,
    chance: (probability) => fraction() < probability,
    pick: (items) => items[between(0, items.length - 1)],
    shuffle: (items) =>
      items
        .map((item) => ({ item, rank: fraction() }))
        .toSorted((a, b) => a.rank - b.rank)
        .map(({ item }) => item),
  };
}
