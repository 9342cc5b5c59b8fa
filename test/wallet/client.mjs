/** Calls a running wallet over HTTP. Every call resolves to `{ status, body }`. */
export function walletClient(url) {
  const send = async (path, init) => {
    // A busy client can reuse an idle connection just as the server closes it.
    const headers = { ...init.headers, connection: 'close' };
    const response = await fetch(url + path, { ...init, headers });
    return { status: response.status, body: await response.json() };
  };
  const get = (path, headers) => send(path, { headers });
  const post = (path, body, key) =>
    send(path, {
      method: 'POST',
      headers: {
        'content-type': 'application/json',
        ...(key !== undefined && { 'idempotency-key': key }),
      },
      body: JSON.stringify(body),
    });
  return {
    url,
    get,
    post,
    deposit: (userId, amount, key) => post(`/wallets/${userId}/deposit`, { amount }, key),
    withdraw: (userId, amount, key) => post(`/wallets/${userId}/withdraw`, { amount }, key),
    transfer: (from, to, amount, key) => post('/transfers', { from, to, amount }, key),
    payOut: (userId, amount, key) => post(`/wallets/${userId}/payouts`, { amount }, key),
    payoutStatus: async (id) => (await get(`/payouts/${id}`)).body.status,
    statement: (userId) => get('/me/statement', { 'x-user-id': String(userId) }),
    balance: async (userId) => (await get(`/wallets/${userId}`)).body.balance,
  };
}
