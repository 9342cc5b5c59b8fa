import { describeLibraries } from './libraries.suite.js';
import { mysql } from './servers.js';
import { useStage } from './stage.js';

const stage = useStage(() => mysql('mysql'));
describeLibraries(stage, 'mysql');
