import { describeLibraries } from './libraries.suite.js';
import { postgres } from './servers.js';
import { useStage } from './stage.js';

const stage = useStage(() => postgres({ isPooled: true }));
describeLibraries(stage, 'postgres');
