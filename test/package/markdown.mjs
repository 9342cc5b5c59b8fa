import { marked } from 'marked';

/** Every token, nested ones included, in the order of the text. */
export function tokensOf(markdown) {
  const tokens = [];
  void marked.walkTokens(marked.lexer(markdown), (token) => void tokens.push(token));
  return tokens;
}

/** The TypeScript blocks, each with the number of its opening fence's line. */
export function examplesOf(markdown) {
  const fences = markdown
    .split('\n')
    .flatMap((text, i) => (/^[\s>]*(`{3,}|~{3,})(ts|typescript)\b/.test(text) ? [i + 1] : []));
  return tokensOf(markdown)
    .filter(({ type, lang }) => type === 'code' && /^(ts|typescript)\b/.test(lang ?? ''))
    .map(({ text }, i) => ({ code: text, line: fences[i] }));
}
