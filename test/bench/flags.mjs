import { parseArgs } from 'node:util';
import { CONTENDERS, DECORATOR, OURS } from './contenders.mjs';
import { POSTGRES_STORE } from './postgres-store.mjs';
import { SCALE } from './scale.mjs';
import { WITHDRAWALS, WORKLOADS } from './workloads.mjs';

const WITH_DATABASE = ['withdrawals', 'round-trips'];
const RACES = ['loopback', 'semaphore', 'background', 'cluster', 'network', 'decorator'];
const SECTIONS = [...WITH_DATABASE, ...RACES, ...Object.keys({ ...SCALE, ...POSTGRES_STORE })];
const ONLY_WHEN_NAMED = ['network', 'postgres-ids'];
const ALL_WORKLOADS = Object.keys({ ...WITHDRAWALS, ...WORKLOADS });
const NAMES = Object.keys(CONTENDERS).filter(
  (name) => name !== DECORATOR && !CONTENDERS[name].postgres,
);

const USAGE = `Usage: npm run bench -- [flags]

Prints Markdown, and fails if a target is missed. Lists are separated by commas, and default to
everything but the sections ${ONLY_WHEN_NAMED.join(' and ')}, floor and redisson.

  --sections LIST    ${WITH_DATABASE.join(', ')},
                     ${RACES.join(', ')},
                     ${Object.keys(SCALE).join(', ')},
                     ${Object.keys(POSTGRES_STORE).join(', ')}
  --workloads LIST   ${ALL_WORKLOADS.join(', ')}
  --contenders LIST  of the races on Redis alone:
                     ours, ${NAMES.slice(1).join(', ')}
  --redisson         add Redisson, which is left out by default as it needs Java
  --node LIST        run once on each of these major versions of Node, from conda-forge
  --rounds N         rounds to take the median of (3); solo and wide run three times in each
  --seconds N        length of one run (0.4 to 2.5, by workload)
  --size N           most held locks and waiters; the other sizes follow it (100000)
  --profile DIR      write a CPU profile of every measured run, which slows it
  --chart            draw the loopback section to docs/performance.svg
  --help`;

/** The command line, checked. Ends the process on `--help` or a mistake. */
export function readFlags() {
  try {
    const text = { type: 'string' };
    const toggle = { type: 'boolean' };
    const { values } = parseArgs({
      options: {
        sections: text,
        workloads: text,
        contenders: text,
        redisson: toggle,
        node: text,
        rounds: text,
        seconds: text,
        size: text,
        profile: text,
        chart: toggle,
        help: toggle,
      },
    });
    if (values.help) {
      console.log(USAGE);
      process.exit();
    }
    return interpret(values);
  } catch (error) {
    console.error(`${error.message}\n\n${USAGE}`);
    process.exit(2);
  }
}

function interpret(values) {
  const list = (flag, known) => {
    const chosen = values[flag]?.split(',').map((name) => name.trim().replace(/^ours$/, OURS));
    const unknown = chosen?.find((name) => !known.includes(name));
    if (unknown !== undefined) throw new Error(`--${flag} has no '${unknown}'.`);
    return chosen;
  };
  const positive = (flag, step) => {
    if (values[flag] === undefined) return undefined;
    const number = Number(values[flag]);
    if (number > 0 && Number.isFinite(number) && (!step || number % step === 0)) return number;
    throw new Error(`--${flag} must be a positive ${step ? `multiple of ${step}` : 'number'}.`);
  };

  const sections =
    list('sections', SECTIONS) ?? SECTIONS.filter((name) => !ONLY_WHEN_NAMED.includes(name));
  if (values.chart && !sections.includes('loopback')) {
    throw new Error('--chart needs the loopback section.');
  }
  const names = list('contenders', NAMES) ?? NAMES.filter((name) => !CONTENDERS[name].optional);
  const nodes = values.node ? values.node.split(',').map((major) => major.trim()) : [];
  if (!nodes.every((major) => /^[2-9]\d$/.test(major))) {
    throw new Error('--node takes major versions from 20 on, such as 20,24.');
  }
  return {
    sections,
    workloads: list('workloads', ALL_WORKLOADS) ?? ALL_WORKLOADS,
    nodes,
    names: [...new Set(values.redisson ? [...names, 'redisson'] : names)],
    rounds: positive('rounds', 1) ?? 3,
    seconds: positive('seconds'),
    size: positive('size', 10) ?? 100_000,
    profile: values.profile,
    chart: values.chart,
  };
}
