import { describeDriver } from './driver.suite.js';
import { describeLibraries } from './libraries.suite.js';
import { postgres } from './servers.js';
import { useStage } from './stage.js';

const stage = useStage(() => postgres({ isPooled: true }));
describeLibraries(stage, 'postgres');
describeDriver(stage, 'postgres');
