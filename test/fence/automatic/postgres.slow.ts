import { describeDriver } from './driver.suite.js';
import { describeIdempotency } from './idempotency.suite.js';
import { describeLibraries } from './libraries.suite.js';
import { describePostgres } from './postgres.suite.js';
import { postgres } from './servers.js';
import { useStage } from './stage.js';

const stage = useStage(postgres);
describeLibraries(stage, 'postgres');
describeDriver(stage, 'postgres');
describePostgres(stage);
describeIdempotency(stage, 'pg');
describeIdempotency(stage, 'Kysely');
describeIdempotency(stage, 'Prisma');
