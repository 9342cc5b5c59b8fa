import { describeDriver } from './driver.suite.js';
import { describeIdempotency } from './idempotency.suite.js';
import { describeLibraries } from './libraries.suite.js';
import { describeMysql } from './mysql.suite.js';
import { mysql } from './servers.js';
import { useStage } from './stage.js';

const stage = useStage(() => mysql('mariadb'));
describeLibraries(stage, 'mysql');
describeDriver(stage, 'mysql');
describeMysql(stage);
describeIdempotency(stage, 'mysql2');
describeIdempotency(stage, 'Prisma');
