import { execFileSync, spawnSync } from 'node:child_process';
import { existsSync } from 'node:fs';
import { join } from 'node:path';
import { fileURLToPath } from 'node:url';

const PREFIX = fileURLToPath(new URL('../../.servers/java', import.meta.url));
const JDK = 11;

const versionOf = (command) => spawnSync(command, ['--version'], { encoding: 'utf8' });
const runs = (command) => versionOf(command).status === 0;
const run = (command, ...args) => execFileSync(command, args, { stdio: ['ignore', 2, 2] });

/**
 * `java`, `mvn` and Maven's environment, for a JDK from 11 to `newestJdk`: those on PATH if they
 * fit, else JDK 11 and Maven as installed now, into .servers/ or by apt.
 */
export function javaToolchain(newestJdk = Infinity) {
  const onPath = () => {
    const jdk = Number(/javac (\d+)/.exec(versionOf('javac').stdout ?? '')?.[1]);
    return jdk >= JDK && jdk <= newestJdk && runs('mvn') && { java: 'java', mvn: 'mvn' };
  };
  const toolchain = onPath() || fromConda() || (installByApt(newestJdk) && onPath());
  if (toolchain) return toolchain;
  throw new Error(
    `This needs Maven and JDK ${JDK}${newestJdk > JDK ? ' or newer' : ''} on PATH. Install them with ` +
      `\`sudo apt-get install openjdk-${JDK}-jdk-headless maven\` or \`brew install openjdk@${JDK} maven\`, ` +
      'or install micromamba or conda, which this then uses.',
  );
}

function fromConda() {
  const mvn = join(PREFIX, 'bin', 'mvn');
  if (!existsSync(mvn)) {
    const client = ['micromamba', 'conda'].find(runs);
    if (!client) return undefined;
    const packages = ['--override-channels', '--channel', 'conda-forge', `openjdk=${JDK}`, 'maven'];
    run(client, 'create', '--yes', '--quiet', '--prefix', PREFIX, ...packages);
  }
  const JAVA_HOME = join(PREFIX, 'lib', 'jvm');
  return { java: join(JAVA_HOME, 'bin', 'java'), mvn, env: { ...process.env, JAVA_HOME } };
}

function installByApt(newestJdk) {
  if (process.getuid?.() !== 0 || !runs('apt-get')) return false;
  const jdk = newestJdk > JDK ? 'default-jdk-headless' : `openjdk-${JDK}-jdk-headless`;
  run('apt-get', 'update');
  // Not every release packages JDK 11.
  return (
    spawnSync('apt-get', ['install', '--yes', jdk, 'maven'], { stdio: ['ignore', 2, 2] }).status ===
    0
  );
}
