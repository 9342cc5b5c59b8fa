import { HttpException } from '@nestjs/common';
import type { LockError, LockErrorCode } from '../core/errors.js';

/** Fixed text, because a lock error's own message names keys, hosts and holders. */
const RESPONSES: Record<LockErrorCode, { statusCode: number; message: string }> = {
  LOCK_KEY: { statusCode: 400, message: 'An identifier in the request is missing or invalid.' },
  LOCK_TIMEOUT: { statusCode: 409, message: 'The resource is busy with another operation.' },
  LOCK_LOST: { statusCode: 500, message: 'The operation lost its lock and may have taken effect.' },
  LOCK_NOT_HELD: { statusCode: 500, message: 'Internal server error' },
  LOCK_CONFIG: { statusCode: 500, message: 'Internal server error' },
  LOCK_UNAVAILABLE: { statusCode: 503, message: 'The lock service is unavailable.' },
};

export class LockHttpException extends HttpException {
  constructor(cause: LockError) {
    const response = RESPONSES[cause.code];
    super({ ...response, code: cause.code }, response.statusCode, { cause });
  }
}

/** GraphQL copies an error's `extensions` into its response. */
export class LockGraphqlException extends HttpException {
  readonly extensions: { code: LockErrorCode; statusCode: number };

  constructor(cause: LockError) {
    const { statusCode, message } = RESPONSES[cause.code];
    // As text: Nest's Apollo driver replaces the code of a response that has a `statusCode`.
    super(message, statusCode, { cause });
    this.extensions = { code: cause.code, statusCode };
  }
}

/** `LockRpcFilter` sends its response to a microservice's client. */
export class LockRpcException extends LockHttpException {}

/** By the type of the execution context. */
export const EXCEPTIONS: Partial<Record<string, new (cause: LockError) => HttpException>> = {
  http: LockHttpException,
  graphql: LockGraphqlException,
  rpc: LockRpcException,
};
