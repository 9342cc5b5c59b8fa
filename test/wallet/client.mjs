/** Calls a running wallet over HTTP. Every call resolves to `{ status, body }`. */
export function walletClient(url) {
  const send = async (path, init) => {
    const response = await fetch(url + path, init);
    return { status: response.status, body: await response.json() };
  };
  const get = (path, headers) => send(path, { headers });
  const post = (path, body) =>
    send(path, {
      method: 'POST',
      headers: { 'content-type': 'application/json' },
      body: JSON.stringify(body),
    });
  return {
    url,
    get,
    post,
    deposit: (userId, amount) => post(`/wallets/${userId}/deposit`, { amount }),
    withdraw: (userId, amount) => post(`/wallets/${userId}/withdraw`, { amount }),
    transfer: (from, to, amount) => post('/transfers', { from, to, amount }),
    statement: (userId) => get('/me/statement', { 'x-user-id': String(userId) }),
    balance: async (userId) => (await get(`/wallets/${userId}`)).body.balance,
  };
}
