export { startCluster } from './cluster.mjs';
export { startSentinel } from './sentinel.mjs';
