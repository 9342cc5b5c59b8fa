// What `npm test` runs, after it has installed the dependencies and built the project.
import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { parseArgs } from 'node:util';
import { filesOf, findMistakes, findTestFiles, STAGES, SUITES } from './suites.mjs';
import { installPackages, pathWithNode, redisBinary } from './support/install.mjs';

/** Programs that run only on demand. Each gets the rest of the command line. */
const PROGRAMS = {
  simulate: { about: 'A long run of the simulation', args: ['test/simulation/main.mjs'] },
  soak: { about: 'A long run of the history checker', args: ['test/faults/soak.mjs'] },
  mutate: {
    about: 'Which changes to the given files of lib/ the simulation notices',
    args: ['test/simulation/mutation/main.mjs'],
    install: () => installPackages('test/simulation/mutation'),
  },
  'update-api': {
    about: 'Rewrites the report of the public API',
    args: ['test/package/api-report.mjs', '.', '--update'],
  },
};

const describe = (table) =>
  Object.entries(table)
    .map(([name, { about }]) => `  ${name.padEnd(16)}${about}`)
    .join('\n');

const USAGE = `Usage: npm test [-- SUITE...]    The default is quick. For single files: npm run jest -- PATH

${describe({ ...SUITES, slow: { about: 'All but quick' } })}

  --except SUITE  Leave a suite out
  --install-only  Install what the suites need, and run nothing
  --skip-install  Run the suites after --install-only

Or: npm test -- PROGRAM [ARGUMENT...]

${describe(PROGRAMS)}`;

// Jest keeps compiled files apart for each configuration. All suites use this one, and name their
// files by path, so that lib/ is compiled once.
const JEST = 'npm run --silent jest -- --testMatch "**/*.{spec,slow}.ts" --runTestsByPath';

function exit(message) {
  console.error(message);
  process.exit(2);
}

function readCommandLine() {
  try {
    const { values, positionals } = parseArgs({
      allowPositionals: true,
      options: {
        except: { type: 'string', multiple: true, default: [] },
        'install-only': { type: 'boolean' },
        'skip-install': { type: 'boolean' },
      },
    });
    const all = Object.keys(SUITES);
    const slow = all.filter((name) => name !== 'quick');
    const asked = positionals.flatMap((name) => (name === 'slow' ? slow : name));
    const unknown = [...asked, ...values.except].find((name) => !all.includes(name));
    if (unknown !== undefined) throw new Error(`There is no suite '${unknown}'.`);
    const names = (asked.length > 0 ? asked : ['quick']).filter(
      (name) => !values.except.includes(name),
    );
    if (names.length === 0) throw new Error('--except leaves no suite to run.');
    return { ...values, names: [...new Set(names)] };
  } catch (error) {
    return exit(`${error.message}\n\n${USAGE}`);
  }
}

async function runProgram({ args, install }, more) {
  install?.();
  const program = spawn(process.execPath, [...args, ...more], { stdio: 'inherit' });
  const [code] = await once(program, 'exit');
  return code === 0;
}

async function runSuites({ names, ...flags }) {
  const files = findTestFiles();
  const mistakes = findMistakes(files);
  if (mistakes.length > 0) exit(`${mistakes.join('\n')}\nThe suites are in test/suites.mjs.`);

  // One at a time and before any suite starts, so that no two install the same thing.
  for (const name of flags['skip-install'] ? [] : names) {
    const { install } = SUITES[name];
    environmentOf(SUITES[name]);
    await install?.();
  }
  if (flags['install-only']) return true;

  const failed = new Map();
  for (const { atOnce, suites } of STAGES) {
    const queue = Object.keys(suites).filter((name) => names.includes(name));
    const lanes = Math.min(atOnce, queue.length);
    const runLane = async () => {
      for (let name; (name = queue.shift());) {
        const { hasPassed, output } = await runSuite(name, files, { isAlone: lanes === 1 });
        if (hasPassed) process.stdout.write(output);
        else failed.set(name, output);
      }
    };
    await Promise.all(Array.from({ length: lanes }, runLane));
  }
  // Last, where a reader looks first.
  for (const output of failed.values()) process.stdout.write(output);
  if (failed.size > 0) console.log(`=== Failed: ${[...failed.keys()].join(', ')}`);
  return failed.size === 0;
}

/** Installs the suite's Redis and Node if they are missing. */
function environmentOf({ server = redisBinary, node }) {
  return { ...process.env, REDIS_SERVER: server(), ...(node && { PATH: pathWithNode(node) }) };
}

/** Beside other suites, it keeps its output back, to be printed in one piece. */
async function runSuite(name, files, { isAlone }) {
  const { workers } = SUITES[name];
  const command = [JEST, ...filesOf(SUITES[name], files).map((file) => `"${file}"`)];
  if (workers) command.push(`--maxWorkers ${workers}`);
  console.log(`=== ${name} started`);
  const startedAt = performance.now();
  const jest = spawn(command.join(' '), {
    shell: true,
    stdio: isAlone ? 'inherit' : ['ignore', 'pipe', 'pipe'],
    env: environmentOf(SUITES[name]),
  });
  const output = [];
  for (const stream of [jest.stdout, jest.stderr]) stream?.on('data', (part) => output.push(part));
  const [code] = await once(jest, 'close');
  const seconds = Math.round((performance.now() - startedAt) / 1000);
  output.push(Buffer.from(`=== ${name} ${code === 0 ? 'passed' : 'FAILED'} in ${seconds} s\n`));
  return { hasPassed: code === 0, output: Buffer.concat(output) };
}

const [first, ...rest] = process.argv.slice(2);
if (first === '--help') console.log(USAGE);
else {
  const hasPassed = Object.hasOwn(PROGRAMS, first)
    ? await runProgram(PROGRAMS[first], rest)
    : await runSuites(readCommandLine());
  process.exitCode = hasPassed ? 0 : 1;
}
