import { fork } from 'node:child_process';
import { once } from 'node:events';

/** Forks a script that calls `serve`. Asking a child that has died rejects. */
export function startChild(script) {
  const child = fork(new URL(script, import.meta.url), {
    execArgv: ['--expose-gc', '--no-warnings'],
    serialization: 'advanced',
  });
  const exited = once(child, 'exit');
  return {
    async ask(method, argument) {
      child.send({ method, argument });
      const [answer] = await Promise.race([
        once(child, 'message'),
        exited.then(([code]) => Promise.reject(new Error(`${script} exited with code ${code}.`))),
      ]);
      return answer.result;
    },
    async stop() {
      child.kill('SIGKILL');
      await exited;
    },
  };
}

/** Answers the parent's questions. An error ends the process, and so does the parent's end. */
export function serve(methods) {
  process.on('message', async ({ method, argument }) => {
    process.send({ result: await methods[method](argument) });
  });
  process.on('disconnect', () => process.exit());
}
