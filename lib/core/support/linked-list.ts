export interface Linked<T> {
  previous: T | undefined;
  next: T | undefined;
}

/**
 * Items in order, any of which can leave in constant time. A `Set` would do that too, but in V8 a
 * long-lived one keeps what passed through it until the next full collection.
 */
export class LinkedList<T extends Linked<T>> {
  first: T | undefined;
  last: T | undefined;
  size = 0;

  push(item: T): void {
    this.insert(item, this.last, undefined);
  }

  unshift(item: T): void {
    this.insert(item, undefined, this.first);
  }

  /** The item must be in this list. */
  delete(item: T): void {
    const { previous, next } = item;
    if (previous) previous.next = next;
    else this.first = next;
    if (next) next.previous = previous;
    else this.last = previous;
    item.previous = item.next = undefined;
    this.size--;
  }

  /** A copy, so that items can leave on the way. */
  toArray(): T[] {
    const items = [];
    for (let item = this.first; item; item = item.next) items.push(item);
    return items;
  }

  private insert(item: T, previous: T | undefined, next: T | undefined): void {
    item.previous = previous;
    item.next = next;
    if (previous) previous.next = item;
    else this.first = item;
    if (next) next.previous = item;
    else this.last = item;
    this.size++;
  }
}
