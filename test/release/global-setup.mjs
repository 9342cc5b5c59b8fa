import installRedis from '../support/global-setup.mjs';
import { postgresPrograms } from '../support/postgres.mjs';
import { buildRelease, COMMITS } from './release.mjs';

export default function globalSetup() {
  installRedis();
  postgresPrograms();
  for (const commit of COMMITS) buildRelease(commit);
}
