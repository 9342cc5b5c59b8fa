import { buildRelease, folderOf } from '../release/release.mjs';

/** The release whose tables have no generations. */
const COMMIT = '6ad0504';

/** That release's `/core` and `/postgres` entries. It is built on first use. */
export async function loadRelease() {
  buildRelease(COMMIT);
  const load = (entry) => import(`${folderOf(COMMIT)}/dist/esm/${entry}/index.js`);
  return { ...(await load('core')), ...(await load('postgres')) };
}
