import { LockConfigError } from '../../core/errors.js';
import { checkKey } from '../../core/options/keys.js';
import { idPart, type IdType, type UserId } from '../../core/options/user-asset-key.js';
import { readPath } from './parameter-names.js';
import type { Signature } from './signature.js';

/** Turns `'order:#{dto.orderId}'` into a function of a call's arguments. */
export function compileTemplate(
  template: string,
  signature: Signature,
): (args: readonly unknown[]) => string {
  // Text and references alternate, starting and ending with text.
  const pieces = template.split(/#\{([^{}]*)\}/);
  const texts = pieces.filter((_, index) => index % 2 === 0);
  const refuse = (reason: string, cause?: unknown): LockConfigError =>
    new LockConfigError(`${signature.label} cannot lock '${template}': ${reason}`, { cause });

  // Left alone, a mistyped placeholder would be one constant key for every caller.
  if (texts.some((text) => /[#$]\{/.test(text))) throw refuse('write each value as #{name}.');
  try {
    checkKey(texts.join('0'));
  } catch (error) {
    throw refuse((error as Error).message, error);
  }

  const [head = '', ...tails] = texts;
  const slots = tails.map((tail, index) => {
    const path = signature.resolve(pieces[2 * index + 1]!);
    const idType: IdType | undefined = signature.isNumeric(path) ? 'integer' : undefined;
    return { path, idType, tail };
  });
  return (args) => {
    let key = head;
    for (const { path, idType, tail } of slots) {
      key += idPart(readPath(args, path) as UserId, idType) + tail;
    }
    return key;
  };
}
