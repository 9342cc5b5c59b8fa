import { Catch, HttpException, Inject, Logger } from '@nestjs/common';
import type { ArgumentsHost, ExceptionFilter } from '@nestjs/common';
import { ApplicationConfig, BaseExceptionFilter, HttpAdapterHost } from '@nestjs/core';
import { throwError } from 'rxjs';
import { LockError, type LockErrorCode } from '../../core/errors.js';
import { LockConnections } from '../lock-connections.js';
import { LockLifecycle } from '../lock-lifecycle.js';
import { globalFilters, typesCaughtBy } from '../nest-internals.js';
import { responseOf } from './http-context.js';

/** Fixed text, because a lock error's own message names keys, hosts and holders. */
const RESPONSES: Record<LockErrorCode, { statusCode: number; message?: string }> = {
  LOCK_KEY: { statusCode: 400, message: 'An identifier in the request is missing or invalid.' },
  LOCK_TIMEOUT: { statusCode: 409, message: 'The resource is busy with another operation.' },
  LOCK_STALE: { statusCode: 409, message: 'A later operation overtook this one.' },
  LOCK_REPEATED: { statusCode: 409 },
  LOCK_LOST: { statusCode: 500, message: 'The operation lost its lock and may have taken effect.' },
  LOCK_NOT_HELD: { statusCode: 500, message: 'Internal server error' },
  LOCK_CONFIG: { statusCode: 500, message: 'Internal server error' },
  LOCK_UNAVAILABLE: { statusCode: 503, message: 'The lock service is unavailable.' },
};

interface LockResponse {
  statusCode: number;
  message: string;
  code: LockErrorCode;
}

export function responseTo({ code, message }: LockError): LockResponse {
  // A repeat's own message names nothing, and tells its client whether the first request was booked.
  const { statusCode, message: fixed } = RESPONSES[code];
  return { statusCode, message: fixed ?? message, code };
}

class LockHttpException extends HttpException {
  constructor(cause: LockError) {
    const response = responseTo(cause);
    super(response, response.statusCode, { cause });
  }
}

/** `LockExceptionFilter` sends its response to a microservice's client. */
class LockRpcException extends LockHttpException {}

/** Not an `HttpException`, whose code Nest's Apollo driver would replace. */
class LockGraphqlException extends Error {
  /** GraphQL copies these into its response. */
  readonly extensions: Omit<LockResponse, 'message'>;

  constructor(cause: LockError) {
    const { message, ...extensions } = responseTo(cause);
    super(message, { cause });
    this.extensions = extensions;
  }
}

/** By the type of the execution context. */
const EXCEPTIONS: Partial<Record<string, new (cause: LockError) => Error>> = {
  http: LockHttpException,
  rpc: LockRpcException,
  graphql: LockGraphqlException,
};

/**
 * The filter that gets a lock error. As in Nest, that is the last one that matches. A filter that
 * names a lock error's class gets the error itself, and any other gets the mapped exception.
 */
function chooseFilter<Filter extends object>(
  filters: readonly Filter[],
  error: LockError,
  mapped: Error,
): { filter: Filter; exception: Error } | undefined {
  for (const filter of filters.toReversed()) {
    const types = typesCaughtBy(filter);
    if (types.some((type) => isLockErrorClass(type) && error instanceof type)) {
      return { filter, exception: error };
    }
    if (types.length === 0 || types.some((type) => mapped instanceof type)) {
      return { filter, exception: mapped };
    }
  }
  return undefined;
}

function isLockErrorClass(type: Function): boolean {
  return type === LockError || type.prototype instanceof LockError;
}

/**
 * Maps the lock errors of guards and middleware, which run before any interceptor. Nest calls one
 * filter only, so this one hands the exception to the app's global filter that would have got it.
 */
@Catch(LockError)
export class LockErrorFilter implements ExceptionFilter {
  private readonly logger = new Logger('DistributedLock');

  constructor(
    @Inject(LockConnections) private readonly connections: LockConnections,
    @Inject(LockLifecycle) private readonly lifecycle: LockLifecycle,
    @Inject(ApplicationConfig) private readonly config: ApplicationConfig,
    @Inject(HttpAdapterHost) private readonly adapterHost: HttpAdapterHost,
  ) {}

  /** Makes this the newest global filter, which Nest asks first, or removes it if mapping is off. */
  register(): void {
    const filters = globalFilters(this.config);
    if (filters.includes(this)) filters.splice(filters.indexOf(this), 1);
    if (this.connections.mapsErrors) filters.push(this);
  }

  catch(error: LockError, host: ArgumentsHost): unknown {
    this.endKeepAliveIfClosing(host);
    const { exception, filter } = this.map(error, host, globalFilters(this.config));
    if (filter) return filter.catch(exception, host);
    if (responseOf(host) === undefined) throw exception;
    return new BaseExceptionFilter(this.adapterHost.httpAdapter).catch(exception, host);
  }

  /** For the interceptor too: the exception for this transport, and the filter that gets it. */
  map<Filter extends object>(
    error: LockError,
    host: ArgumentsHost,
    filters: readonly Filter[],
  ): { exception: Error; filter?: Filter } {
    const Exception = EXCEPTIONS[host.getType()];
    const mapped = Exception ? new Exception(error) : error;
    const others = filters.filter((filter: object) => filter !== this);
    const choice = chooseFilter(others, error, mapped) ?? { exception: mapped };
    // Nest logs none of these exceptions, and the response does not say what to mend.
    if (choice.exception !== error && responseTo(error).statusCode === 500) {
      this.logger.error(error.message, error.stack);
    }
    return choice;
  }

  /** A closing server would wait for the refused client's connection to idle out. */
  endKeepAliveIfClosing(host: ArgumentsHost): void {
    const response = responseOf(host);
    if (response && this.lifecycle.isClosing) response.shouldKeepAlive = false;
  }
}

/**
 * Nest logs an exception that it does not know, and a microservice answers it with "Internal server
 * error". The classes that it knows live in packages that most apps lack; a filter needs neither.
 */
@Catch(LockRpcException, LockGraphqlException)
export class LockExceptionFilter implements ExceptionFilter {
  catch(exception: LockRpcException | LockGraphqlException): unknown {
    if (exception instanceof LockRpcException) return throwError(() => exception.getResponse());
    throw exception;
  }
}
