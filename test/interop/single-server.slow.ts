import { startRedis } from '../support/redis-server.mjs';
import { onDeployment } from './stage.js';
import { SUITES } from './suites.js';

onDeployment(startRedis, SUITES);
