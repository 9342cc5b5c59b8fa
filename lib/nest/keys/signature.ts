import { LockConfigError } from '../../core/errors.js';
import { badSetting } from '../../core/options/values.js';
import { namedRouteArguments } from '../nest-internals.js';
import { type Parameter, parseMethods, parseParameters, type Step } from './parameter-names.js';

const LOCK_PARAMS = Symbol('LOCK_PARAMS');

/** Names a parameter for the lock decorators, in a way that survives minifiers and wrappers. */
export function LockParam(name: string): ParameterDecorator {
  if (typeof name !== 'string' || !/^[^\s.{}]+$/.test(name)) {
    throw badSetting(`@LockParam's name`, 'one word', name);
  }
  return (prototype, method, index) => {
    if (method === undefined) {
      throw new LockConfigError(`@LockParam('${name}') belongs on a method, not a constructor.`);
    }
    const named = [{ name, path: [{ key: index }] }, ...lockParams(prototype, method)];
    Reflect.defineMetadata(LOCK_PARAMS, named, prototype, method);
  };
}

function lockParams(prototype: object, method: string | symbol): Parameter[] {
  return Reflect.getOwnMetadata(LOCK_PARAMS, prototype, method) ?? [];
}

const parsedClasses = new WeakMap<object, Map<string, Parameter[]>>();

/** The names by which a decorator may refer to a method's arguments. */
export class Signature {
  /** `Class.method`. */
  readonly label: string;
  /** A name is looked up in the first of these that has it. */
  private readonly ranks: Parameter[][];
  private readonly isHidden: boolean;
  private readonly types: readonly (Function | undefined)[];

  constructor(prototype: object, method: string | symbol, source: string) {
    this.types = Reflect.getOwnMetadata('design:paramtypes', prototype, method) ?? [];
    this.label = `${prototype.constructor.name}.${String(method)}`;
    const declared = parseParameters(source);
    // A wrapper that names no parameters, as `@Transactional()`'s, takes those of the method.
    const wrapped = declared.length === 0 ? declaredInClass(prototype.constructor, method) : [];
    this.isHidden = declared.length + wrapped.length === 0;
    this.ranks = [
      lockParams(prototype, method),
      [...declared, ...routeParams(prototype, method)],
      declared.flatMap(destructuredProperty),
      wrapped,
      wrapped.flatMap(destructuredProperty),
    ];
  }

  /** The way from the arguments to `'userId'` or `'dto.user.id'`. It never guesses. */
  resolve(reference: string): Step[] {
    const [name = '', ...properties] = reference.trim().split('.');
    if (![name, ...properties].every((part) => /^[^\s[\]()?#]+$/.test(part))) {
      throw new LockConfigError(
        `${this.label}: '${reference}' is not a parameter's name or a path such as 'dto.user.id'.`,
      );
    }
    const [match, ...others] =
      this.ranks
        .map((rank) => rank.filter((parameter) => parameter.name === name))
        .find((matches) => matches.length > 0) ?? [];
    if (match === undefined) throw this.unknown(name);
    if (others.some((other) => placeOf(other) !== placeOf(match))) {
      throw new LockConfigError(
        `${this.label} has several parameters called '${name}'. ` +
          `Mark one, and only one, with @LockParam('${name}').`,
      );
    }
    return [...match.path, ...properties.map((key) => ({ key }))];
  }

  /** Whether the value there is declared as a `number` or `bigint`. Nothing makes it one at run time. */
  isNumeric([parameter, ...properties]: readonly Step[]): boolean {
    let type = this.types[parameter!.key as number];
    for (const { key } of properties) {
      type = type?.prototype && Reflect.getMetadata('design:type', type.prototype, String(key));
    }
    return type === Number || type === BigInt;
  }

  private unknown(name: string): LockConfigError {
    const names = [...new Set(this.ranks.flat().map((parameter) => parameter.name))];
    const sentences = [
      `${this.label} has no parameter '${name}'.`,
      names.length > 0 && `Its parameters are: ${names.join(', ')}.`,
      this.isHidden
        ? `It declares none, or a decorator below the lock hides it and the class's source lacks it.`
        : `Use one of them or a path such as '${names[0]}.${name}'. ` +
          'A minifier, or a compiler target below ES2017, may have renamed it.',
      `Mark the parameter with @LockParam('${name}'), or give a function of the arguments.`,
    ];
    return new LockConfigError(sentences.filter(Boolean).join(' '));
  }
}

function declaredInClass(Class: object, method: string | symbol): Parameter[] {
  if (typeof method === 'symbol') return [];
  let methods = parsedClasses.get(Class);
  if (!methods) {
    methods = parseMethods(Function.prototype.toString.call(Class));
    parsedClasses.set(Class, methods);
  }
  return methods.get(method) ?? [];
}

function routeParams(prototype: object, method: string | symbol): Parameter[] {
  return namedRouteArguments(prototype.constructor, method).map(({ name, index }) => ({
    name,
    path: [{ key: index }],
  }));
}

/** `{ userId: id }` also answers to `userId`, which is all that a minifier leaves of `{ userId }`. */
function destructuredProperty({ path }: Parameter): Parameter[] {
  const name = path.at(-1)?.key;
  return typeof name === 'string' ? [{ name, path }] : [];
}

function placeOf({ path }: Parameter): string {
  return JSON.stringify(path.map((step) => step.key));
}
