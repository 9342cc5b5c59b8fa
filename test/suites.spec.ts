import { describe, expect, it } from '@jest/globals';
import { findMistakes, findTestFiles, SUITES } from './suites.mjs';

describe('the suites', () => {
  const files = findTestFiles();

  it('own every test file exactly once', () => {
    expect(files).toEqual(
      expect.arrayContaining(['test/suites.spec.ts', 'test/package/docs/docs.slow.ts']),
    );
    expect(findMistakes(files)).toEqual([]);
  });

  it.each([
    'test/core/a.slow.ts',
    'test/fence/b/a.slow.ts',
    'test/core/a.spec.js',
    'lib/a.spec.ts',
  ])('would not let %s go unrun', (file) =>
    expect(findMistakes([...files, file])).toEqual([`${file} belongs to no suite.`]),
  );

  it('would not run a file twice, or pass a suite without files', () => {
    const suites = { ...SUITES, again: SUITES.docs, empty: { owns: () => false } };
    expect(findMistakes(files, suites)).toEqual([
      'test/package/docs/docs.slow.ts belongs to docs and again.',
      'The suite empty has no files.',
    ]);
  });
});
