import { Inject, Injectable } from '@nestjs/common';
import type { CallHandler, ExecutionContext, NestInterceptor } from '@nestjs/common';
import { ApplicationConfig } from '@nestjs/core';
import { catchError, defer, type Observable } from 'rxjs';
import { LockError } from '../../core/errors.js';
import { finishLockedWorkIf, lockedObservable } from '../decorators/locked-observable.js';
import {
  cancelledBy,
  HandlerCall,
  handlerCalls,
  methodLocks,
  takeInStack,
} from '../decorators/stacked-locks.js';
import type { MethodLock } from '../decorators/stacked-locks.js';
import { LockConnections } from '../lock-connections.js';
import { filtersOf } from '../nest-internals.js';
import { LockErrorFilter, responseTo } from './error-mapping.js';
import { disconnectSignal, hasClientLeft, requestOf, responseOf } from './http-context.js';

const RETRY_AFTER_SECONDS = '1';

/**
 * Takes `fromRequest` locks, cancels a handler's wait when its client hangs up, and turns lock
 * errors into responses. `DistributedLockModule` registers it for the whole app.
 */
@Injectable()
export class LockInterceptor implements NestInterceptor {
  /** @internal */
  constructor(
    @Inject(LockConnections) private readonly connections: LockConnections,
    @Inject(LockErrorFilter) private readonly filter: LockErrorFilter,
    @Inject(ApplicationConfig) private readonly config: ApplicationConfig,
  ) {}

  intercept(context: ExecutionContext, next: CallHandler): Observable<unknown> {
    // Also named in @UseInterceptors(), it would otherwise do everything twice.
    if (handlerCalls.getStore()?.context === context) return next.handle();

    const locks = methodLocks(context.getHandler());
    let call: HandlerCall | undefined;
    const handled = defer(() => {
      if (locks.length === 0) return next.handle();
      const response = responseOf(context);
      call = new HandlerCall(context, locks, response && disconnectSignal(response));
      return this.handleLocked(call, locks, next);
    });
    return handled.pipe(
      // Nest unsubscribes when the client hangs up, but half of a payment may have happened.
      finishLockedWorkIf(() => hasClientLeft(context)),
      catchError((error: unknown) => {
        throw error instanceof LockError ? this.answer(error, context, call) : error;
      }),
    );
  }

  private handleLocked(
    call: HandlerCall,
    locks: readonly MethodLock[],
    next: CallHandler,
  ): Observable<unknown> {
    const request = requestOf(call.context);
    // `handle()` captures the async context, so it is called inside every scope.
    let handle = (): Observable<unknown> => handlerCalls.run(call, () => next.handle());
    for (const lock of locks.toReversed()) {
      if (lock.fromRequest === undefined || request === undefined) continue;
      const service = this.connections.service(lock.connection, call.context.getClass().name);
      const keys = lock.fromRequest(request, service);
      call.requestKeys.set(lock, keys);
      // Its other keys are known only after the pipes, and taking some now could deadlock with the
      // opposite transfer. The method takes them all at once.
      if (lock.fromArguments !== undefined) continue;
      const produce = handle;
      handle = () =>
        lockedObservable(
          (work, cancel) =>
            takeInStack(lock, locks, service, work, (inner) =>
              call.guard(service, keys, inner, cancelledBy(cancel, lock.options)),
            ),
          produce,
        );
    }
    return handle();
  }

  private answer(error: LockError, context: ExecutionContext, call?: HandlerCall): Error {
    this.filter.endKeepAliveIfClosing(context);
    if (!this.connections.mapsErrors) return error;

    const response = responseOf(context);
    const status = responseTo(error).statusCode;
    const nothingRan = call?.refusal === error && context.getType() === 'http';
    const mayPass = (status === 409 || status === 503) && error.code !== 'LOCK_REPEATED';
    if (nothingRan && mayPass && !response?.headersSent) {
      response?.setHeader('Retry-After', RETRY_AFTER_SECONDS);
    }
    return this.filter.map(error, context, filtersOf(context, this.config)).exception;
  }
}
