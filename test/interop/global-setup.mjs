import installRedis from '../support/global-setup.mjs';
import { buildPeer, CURRENT_REDISSON, OLDEST_REDISSON } from './java.mjs';

export default function globalSetup() {
  installRedis();
  buildPeer(OLDEST_REDISSON);
  buildPeer(CURRENT_REDISSON);
}
