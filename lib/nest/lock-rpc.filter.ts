import { Catch, type RpcExceptionFilter } from '@nestjs/common';
import { type Observable, throwError } from 'rxjs';
import { LockRpcException } from './lock-exceptions.js';

/**
 * Nest turns all but `RpcException` into "Internal server error", and that class lives in a package
 * that most apps lack. A filter needs no such import.
 */
@Catch(LockRpcException)
export class LockRpcFilter implements RpcExceptionFilter<LockRpcException> {
  catch(exception: LockRpcException): Observable<never> {
    return throwError(() => exception.getResponse());
  }
}
