import { redisBinary } from './install.mjs';

/** Runs before jest's workers start, so that they do not each install a server. */
export default function globalSetup() {
  process.env.REDIS_SERVER = redisBinary();
}
