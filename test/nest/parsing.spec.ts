import { runInThisContext } from 'node:vm';
import { describe, expect, it } from '@jest/globals';
import fc from 'fast-check';
import 'reflect-metadata';
import { LockConfigError } from '../../lib/core/errors.js';
import { lockKey } from '../../lib/core/options/keys.js';
import { compileTemplate } from '../../lib/nest/keys/key-sources.js';
import { parseParameters, readPath } from '../../lib/nest/keys/parameter-names.js';
import { Signature } from '../../lib/nest/keys/signature.js';

fc.configureGlobal({ seed: 20_240_229, numRuns: 300 });

describe('parameter names', () => {
  const noise = fc.constantFrom('', ' ', '\n', '/* a, b) { */', '// (c, d\n');
  const literals = ['7', '"),("', "'=> {'", 'null'];
  const computed = ['Math.max(1, 2)', '`${[1, ")"]}`', '((x, y) => x)(1, 2)', '[/[),]/][0].source'];
  const { pattern } = fc.letrec((tie) => ({
    pattern: fc.record({
      noise,
      omitted: fc.boolean(),
      fallback: fc.option(fc.constantFrom(...literals, ...computed)),
      shape: fc.oneof(
        { maxDepth: 2 },
        fc.constant({ kind: 'name' }),
        fc.record({
          kind: fc.constantFrom('object', 'array'),
          items: fc.array(tie('pattern'), { maxLength: 3 }),
        }),
      ),
    }),
  }));
  const forms = fc.constantFrom(
    (params, body) => `({ run(${params}) { ${body} } }).run`,
    (params, body) => `({ async 'a(b'(${params}) { ${body} } })['a(b']`,
    (params, body) => `({ [String('x', 1)](${params}) { super.y; ${body} } }).x`,
    (params, body) => `(class { static #p; static run(${params}) { this?.#p; ${body} } }).run`,
    (params, body) => `(function named(${params}) { ${body} })`,
    (params, body) => `(async function (${params}) { ${body} })`,
    (params, body) => `((${params}) => { ${body} })`,
  );

  /** A pattern's source text and an argument for it. `names` collects what it binds. */
  function write({ noise, omitted, fallback, shape }, names) {
    const initialiser = fallback ? ` = ${fallback}` : '';
    if (shape.kind === 'name') {
      const name = `$p_${names.length}`;
      names.push({ name, isUnknowable: omitted && computed.includes(fallback) });
      return { text: noise + name + initialiser, value: omitted ? undefined : `value of ${name}` };
    }
    const items = shape.items.map((item) => write(item, names));
    const [text, value] =
      shape.kind === 'array'
        ? [`[${items.map((item) => item.text).join()}]`, items.map((item) => item.value)]
        : [
            `{${items.map((item, i) => `${i % 2 ? `'k${i}'` : `k${i}`}: ${item.text}`).join()}}`,
            Object.fromEntries(items.map((item, i) => [`k${i}`, item.value])),
          ];
    return { text: noise + text + initialiser, value };
  }

  it('lead to the value that the engine binds, or to none, in any signature', async () => {
    await fc.assert(
      fc.asyncProperty(fc.array(pattern, { maxLength: 4 }), forms, async (patterns, form) => {
        const names = [];
        const params = patterns.map((item) => write(item, names));
        const body = `return { ${names.map(({ name }) => name).join()} };`;
        const fn = runInThisContext(form(params.map((param) => param.text).join(), body));
        const args = params.map((param) => param.value);
        const bound = await fn(...args);

        const read = parseParameters(String(fn)).map(({ name, path }) => [
          name,
          readPath(args, path),
        ]);
        expect(read).toEqual(
          names.map(({ name, isUnknowable }) => [name, isUnknowable ? undefined : bound[name]]),
        );
      }),
    );
  });

  it('are found in a method that refers to its module', () => {
    const [parameter] = parseParameters('run(userId) { return import.meta.url; }');
    expect(parameter.name).toBe('userId');
  });

  it('are absent where the signature is hidden', () => {
    const method = (userId) => userId;
    for (const fn of [method.bind(null), new Proxy(method, {}), (...args) => args]) {
      expect(parseParameters(Function.prototype.toString.call(fn))).toEqual([]);
    }
  });
});

describe('templates', () => {
  const signature = new Signature({}, 'run', 'run(a, dto) {}');
  const text = fc.stringMatching(/^[\w:.#$% -]{0,6}$/).filter((part) => !part.startsWith('__'));
  const anyText = fc.string({ unit: fc.constantFrom(...'ab%:{}3A#$'.split('')), minLength: 1 });
  const value = fc.oneof(anyText, fc.nat(), fc.bigInt());

  it('give the same key as the lockKey tag', () => {
    fc.assert(
      fc.property(text, text, text, value, value, (head, middle, tail, a, id) => {
        const key = compileTemplate(`${head}#{a}${middle}#{ dto.id }${tail}`, signature);
        expect(key([a, { id }])).toBe(lockKey([head, middle, tail], a, id));
      }),
    );
  });

  it('keep values apart, whatever separators and braces they hold', () => {
    const key = compileTemplate('k:#{a}:#{dto}', signature);
    fc.assert(
      fc.property(anyText, anyText, (a, b) => {
        expect(key([a, b]).split(':').map(decodeURIComponent)).toEqual(['k', a, b]);
        expect(key([a, b])).not.toMatch(/[{}]/);
      }),
    );
  });

  it('either fill in every placeholder or are refused', () => {
    const piece = fc.constantFrom('#{a}', '#{', '${', '#', '{', '}', 'a', '.', ':', ' ', '#{b}');
    fc.assert(
      fc.property(fc.array(piece, { maxLength: 6 }), (pieces) => {
        let key;
        try {
          key = compileTemplate(pieces.join(''), signature);
        } catch (error) {
          return error instanceof LockConfigError;
        }
        const a = new (class {
          a = this;
          toString = () => 'value';
        })();
        return !/[#$]\{/.test(key([a]));
      }),
    );
  });
});
