import { existsSync, readFileSync } from 'node:fs';
import { dirname, relative, resolve } from 'node:path';
import Slugger from 'github-slugger';
import { marked } from 'marked';
import ts from 'typescript';
import { examplesOf, tokensOf } from '../markdown.mjs';

/** A strict Nest app's. Without `paths`, the package's name leads through `exports` to dist/. */
const OPTIONS = {
  target: ts.ScriptTarget.ES2022,
  lib: ['lib.es2024.d.ts'],
  module: ts.ModuleKind.NodeNext,
  moduleDetection: ts.ModuleDetectionKind.Force,
  types: ['node'],
  strict: true,
  isolatedModules: true,
  experimentalDecorators: true,
  emitDecoratorMetadata: true,
  skipLibCheck: true,
  noEmit: true,
};

/** Type errors in the examples of `pages` (`{ path, text }`), by the page's own line numbers. */
export function compileExamples(pages) {
  const modules = new Map(
    pages.flatMap(({ path, text }) =>
      examplesOf(text).map(({ code, line }) => [
        resolve(`${path}.${line}.ts`),
        '\n'.repeat(line) + code,
      ]),
    ),
  );
  const host = ts.createCompilerHost(OPTIONS);
  host.readFile = (file) => modules.get(file) ?? ts.sys.readFile(file);
  const program = ts.createProgram([...modules.keys()], OPTIONS, host);
  return ts.getPreEmitDiagnostics(program).map(({ file, start, messageText }) => {
    const message = ts.flattenDiagnosticMessageText(messageText, ' ');
    if (!file) return message;
    const page = relative('.', file.fileName).replace(/\.\d+\.ts$/, '');
    return `${page}:${file.getLineAndCharacterOfPosition(start).line + 1} ${message}`;
  });
}

/** The relative links and images of a page that lead to no file, or to no heading in it. */
export function brokenLinks({ path, text }) {
  const targets = tokensOf(text).flatMap((token) => {
    if (token.type !== 'html') return token.href ?? [];
    return [...token.text.matchAll(/(?:src|href)="([^"]+)"/g)].map(([, target]) => target);
  });
  return targets.filter((target) => {
    if (URL.canParse(target)) return false;
    const [name, anchor] = target.split('#').map(decodeURIComponent);
    if (!name) return !anchorsOf(text).includes(anchor);
    const file = resolve(dirname(path), name);
    if (!existsSync(file)) return true;
    if (!anchor || !file.endsWith('.md')) return false;
    return !anchorsOf(readFileSync(file, 'utf8')).includes(anchor);
  });
}

/** The test names that a page quotes, as in `[file]: "one", "two"`, and that the linked file lacks. */
export function missingTests({ path, text }) {
  const { links } = marked.lexer(text);
  return [...text.matchAll(/\[([\w-]+)\]: ((?:"[^"]+"(?:, )?)+)/g)].flatMap(([, link, quoted]) => {
    const source = links[link]
      ? readFileSync(resolve(dirname(path), links[link].href), 'utf8')
      : '';
    return JSON.parse(`[${quoted}]`).filter((name) => !source.includes(name));
  });
}

function anchorsOf(markdown) {
  const slugger = new Slugger();
  return tokensOf(markdown)
    .filter(({ type }) => type === 'heading')
    .map(({ text }) => slugger.slug(text));
}
