type Callback = (transactor: unknown) => unknown;
type Transaction = (this: unknown, callback: Callback, ...rest: unknown[]) => any;

/**
 * Replaces the `transaction` of a Knex client. Knex waits for a transaction's callback in a way that
 * the async stack does not show, so a locked call in there would not be seen as awaited by its
 * holder. This adds a chain of promises from the callback to the transaction. It settles nothing:
 * by the time it gets there, the transaction has ended.
 */
export function withAsyncStack(original: Transaction): Transaction {
  return function (callback, ...rest) {
    let resolve: (value: unknown) => void;
    let reject: (error: unknown) => void;
    const followed: Callback = (transactor: any) => {
      // A savepoint is a transaction of the transactor's own client.
      const { client } = transactor;
      client.transaction = withAsyncStack(client.transaction);
      const result: any = callback(transactor);
      if (typeof result?.then !== 'function') return result;
      return new Promise((commit, rollBack) => {
        // V8 would follow `then(commit)` into Knex, and end there.
        Promise.resolve(result)
          .then((value) => commit(value), rollBack)
          .then(() => ended)
          .then(resolve, reject);
      });
    };
    const transaction = original.call(this, followed, ...rest);
    const ended: Promise<unknown> = transaction._promise;
    transaction._promise = new Promise((...settle) => ([resolve, reject] = settle));
    ended.then(resolve!, reject!);
    return transaction;
  };
}
