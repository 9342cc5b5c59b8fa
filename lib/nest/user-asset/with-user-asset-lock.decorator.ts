import type { KeyFormat, KeySource } from '../keys/key-sources.js';
import { readPath } from '../keys/parameter-names.js';
import {
  type LockDecorator,
  type LockDecoratorOptions,
  lockMethod,
} from '../decorators/locked-method.js';
import {
  type IdType,
  USER_ASSET_TEMPLATE,
  type UserId,
} from '../../core/options/user-asset-key.js';
import { userKey } from './user-key.js';

/** A parameter's name or a path from one, a function of the arguments, or `fromRequest`. */
export type UserIdSource = KeySource<UserId>;

function userIds(idType: IdType | undefined): KeyFormat {
  return {
    compile(reference, signature) {
      const path = signature.resolve(reference);
      const type = idType ?? (signature.isNumeric(path) ? 'integer' : undefined);
      return (args, locks) => userKey(locks, readPath(args, path) as UserId, type);
    },
    toKey: (userId, locks) => userKey(locks, userId as UserId, idType),
    template: USER_ASSET_TEMPLATE,
  };
}

/** Runs the method under `asset:<id>`, for one user or several. Put it above `@Transactional()`. */
export function WithUserAssetLock(
  source: UserIdSource | readonly UserIdSource[],
  options?: LockDecoratorOptions,
): LockDecorator {
  return lockMethod(source, userIds(options?.idType), options);
}
