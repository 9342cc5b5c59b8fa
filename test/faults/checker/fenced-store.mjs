/**
 * Counters behind a fence, by the rules of the SQL in docs/guarantees.md. Each has an unfenced
 * twin that takes every write, to show what the fence prevented.
 */
export class FencedStore {
  rows = new Map();

  read({ key, token }) {
    if (!this.rows.has(key)) {
      this.rows.set(key, { fence: 0, value: 0, acknowledged: 0, twin: 0, attempted: 0 });
    }
    const row = this.rows.get(key);
    row.fence = Math.max(row.fence, token);
    return { value: row.value, twin: row.twin };
  }

  write({ key, token, value, twin }) {
    const row = this.rows.get(key);
    row.twin = twin;
    row.attempted++;
    if (row.fence !== token) return false;
    row.value = value;
    row.acknowledged++;
    return true;
  }
}
