import { HttpException } from '@nestjs/common';
import type { LockError, LockErrorCode } from '../../core/errors.js';

/** Fixed text, because a lock error's own message names keys, hosts and holders. */
const RESPONSES: Record<LockErrorCode, { statusCode: number; message: string }> = {
  LOCK_KEY: { statusCode: 400, message: 'An identifier in the request is missing or invalid.' },
  LOCK_TIMEOUT: { statusCode: 409, message: 'The resource is busy with another operation.' },
  LOCK_STALE: { statusCode: 409, message: 'A later operation overtook this one.' },
  LOCK_REPEATED: {
    statusCode: 409,
    message:
      'The idempotency key has been used: by another request, or by one that may have taken effect.',
  },
  LOCK_LOST: { statusCode: 500, message: 'The operation lost its lock and may have taken effect.' },
  LOCK_NOT_HELD: { statusCode: 500, message: 'Internal server error' },
  LOCK_CONFIG: { statusCode: 500, message: 'Internal server error' },
  LOCK_UNAVAILABLE: { statusCode: 503, message: 'The lock service is unavailable.' },
};

export interface LockResponse {
  statusCode: number;
  message: string;
  code: LockErrorCode;
}

export function responseTo({ code }: LockError): LockResponse {
  return { ...RESPONSES[code], code };
}

export class LockHttpException extends HttpException {
  constructor(cause: LockError) {
    const response = responseTo(cause);
    super(response, response.statusCode, { cause });
  }
}

/** `LockExceptionFilter` sends its response to a microservice's client. */
export class LockRpcException extends LockHttpException {}

/** Not an `HttpException`, whose code Nest's Apollo driver would replace. */
export class LockGraphqlException extends Error {
  /** GraphQL copies these into its response. */
  readonly extensions: Omit<LockResponse, 'message'>;

  constructor(cause: LockError) {
    const { message, ...extensions } = responseTo(cause);
    super(message, { cause });
    this.extensions = extensions;
  }
}

/** By the type of the execution context. */
export const EXCEPTIONS: Partial<Record<string, new (cause: LockError) => Error>> = {
  http: LockHttpException,
  rpc: LockRpcException,
  graphql: LockGraphqlException,
};
