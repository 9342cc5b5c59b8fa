import { type Expression, type Function, parseExpressionAt, type Pattern } from 'acorn';

/** One property access on the way from a call's arguments to a value. */
export interface Step {
  readonly key: string | number;
  /** The default that the signature gives a missing value, if it is a literal. */
  readonly fallback?: unknown;
}

export interface Parameter {
  readonly name: string;
  readonly path: readonly Step[];
}

/** A method is parsed out of its class and module, so what refers to them must be let through. */
const LENIENT = {
  ecmaVersion: 'latest',
  allowImportExportEverywhere: true,
  allowSuperOutsideMethod: true,
  checkPrivateFields: false,
} as const;

/** The names that a function's signature binds. A rest parameter, or native code, gives none. */
export function parseParameters(source: string): Parameter[] {
  const parsed = parseFunction(`{${source}}`) ?? parseFunction(source);
  return parsed?.params.flatMap((pattern, index) => bindings(pattern, [], index)) ?? [];
}

export function readPath(args: readonly unknown[], path: readonly Step[]): unknown {
  let value: unknown = args;
  for (const { key, fallback } of path) {
    if (value === undefined || value === null) return undefined;
    value = (value as Record<string, unknown>)[key];
    if (value === undefined) value = fallback;
  }
  return value;
}

function parseFunction(source: string): Function | undefined {
  let node: Expression | undefined;
  try {
    node = parseExpressionAt(source, 0, LENIENT);
  } catch {
    return undefined;
  }
  if (node.type === 'ObjectExpression' && node.properties[0]?.type === 'Property') {
    node = node.properties[0].value;
  }
  return 'params' in node ? node : undefined;
}

function bindings(pattern: Pattern, parent: Step[], key: Step['key']): Parameter[] {
  const hasDefault = pattern.type === 'AssignmentPattern';
  const target = hasDefault ? pattern.left : pattern;
  const path = [...parent, { key, fallback: hasDefault ? literal(pattern.right) : undefined }];
  switch (target.type) {
    case 'Identifier':
      return [{ name: target.name, path }];
    case 'ArrayPattern':
      return target.elements.flatMap((item, index) => (item ? bindings(item, path, index) : []));
    case 'ObjectPattern':
      return target.properties.flatMap((property) => {
        if (property.type === 'RestElement' || property.computed) return [];
        const name = property.key.type === 'Identifier' ? property.key.name : literal(property.key);
        return bindings(property.value, path, String(name));
      });
    default:
      return [];
  }
}

/** Any other default can be known only by running the method, so its value counts as missing. */
function literal(node: Expression): unknown {
  if (node.type === 'Literal') return node.value;
  // Coverage tools put their counter in front: `(count++, 'eu')`.
  if (node.type === 'SequenceExpression') return literal(node.expressions.at(-1)!);
  return node.type === 'ObjectExpression' && node.properties.length === 0 ? {} : undefined;
}
