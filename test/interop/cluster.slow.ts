import { startCluster } from '../support/topologies.mjs';
import { onDeployment } from './stage.js';
import { SUITES } from './suites.js';

onDeployment(startCluster, SUITES, { isCluster: true });
