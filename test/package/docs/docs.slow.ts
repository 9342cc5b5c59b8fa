import { readdirSync, readFileSync } from 'node:fs';
import { describe, expect, it } from '@jest/globals';
import { examplesOf } from '../markdown.mjs';
import { brokenLinks, compileExamples, missingTests } from './checks.mjs';

const pages = ['README.md', 'CHANGELOG.md', ...readdirSync('docs').map((name) => `docs/${name}`)]
  .filter((path) => path.endsWith('.md'))
  .map((path) => ({ path, text: readFileSync(path, 'utf8') }));

describe('the README and docs/', () => {
  it('have examples that compile against the built package', () => {
    expect(examplesOf(pages[0].text)).not.toEqual([]);
    expect(compileExamples(pages)).toEqual([]);
  }, 120_000);

  it.each(pages)('have no broken link in $path', (page) => {
    expect(brokenLinks(page)).toEqual([]);
  });

  it('quote only tests that exist', () => {
    expect(pages.flatMap(missingTests)).toEqual([]);
  });
});

describe('the checks', () => {
  it('find a misused type, and a name that only another example declares', () => {
    const text = [
      '```ts',
      "import type { LockOptions } from 'nestjs-distributed-lock';",
      'const options: LockOptions = { waitMs: true };',
      '```',
      '- In a list:',
      '  ```ts',
      '  console.log(options);',
      '  ```',
    ].join('\n');
    expect(compileExamples([{ path: 'docs/page.md', text }])).toEqual([
      expect.stringMatching(/^docs\/page.md:3 Type 'boolean' is not assignable/),
      expect.stringMatching(/^docs\/page.md:7 Cannot find name 'options'/),
    ]);
  }, 120_000);

  it('find a quoted test that its file lacks', () => {
    const text = '| [a]: "MIT", "no such test"; [b]: "no such link" |\n\n[a]: ../LICENSE';
    expect(missingTests({ path: 'docs/page.md', text })).toEqual(['no such test', 'no such link']);
  });

  it('find a missing file, image and heading', () => {
    const text = '# `Top`\n[a](#top) [b](../LICENSE) [c](no.md) ![d](no.png) [e](../README.md#no)';
    expect(brokenLinks({ path: 'docs/page.md', text })).toEqual([
      'no.md',
      'no.png',
      '../README.md#no',
    ]);
  });
});
