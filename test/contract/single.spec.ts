import { startRedis } from '../support/redis-server.mjs';
import { backend } from './backends.js';
import { describeContract } from './suite/index.js';

describeContract('a single server', async () => backend(await startRedis()));
