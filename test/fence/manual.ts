import { mkdirSync, readFileSync, writeFileSync } from 'node:fs';
import { createHash } from 'node:crypto';
import { fileURLToPath } from 'node:url';

// The code under test is the code that the docs print.

const page = (path) => readFileSync(new URL(`../../${path}`, import.meta.url), 'utf8');

/** The code blocks of a page that contain `text`. */
export function examples(path, text) {
  const blocks = [...page(path).matchAll(/^```\w+\n(.*?)^```/gms)].map(([, code]) => code);
  const found = blocks.filter((code) => code.includes(text));
  if (found.length === 0) throw new Error(`${path} has no example with ${text}`);
  return found;
}

/** Imports `code`, whose own imports then resolve as they would from `folder`. */
export function load(code, folder = '.') {
  const build = fileURLToPath(new URL(`${folder}/build/examples/`, import.meta.url));
  const file = `${build}${createHash('sha256').update(code).digest('hex')}.ts`;
  mkdirSync(build, { recursive: true });
  writeFileSync(file, code);
  return import(file);
}
