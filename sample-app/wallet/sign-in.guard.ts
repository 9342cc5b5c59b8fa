import {
  type CanActivate,
  type ExecutionContext,
  Injectable,
  UnauthorizedException,
} from '@nestjs/common';
import type { Request } from 'express';
import { isPositiveInteger, parseDigits } from './wallet.dto.js';

export interface SignedInRequest extends Request {
  user: { id: number };
}

/** Stands in for real authentication, such as Passport's: it believes the `X-User-Id` header. */
@Injectable()
export class SignInGuard implements CanActivate {
  canActivate(context: ExecutionContext): boolean {
    const request = context.switchToHttp().getRequest<SignedInRequest>();
    const id = parseDigits(request.header('x-user-id'));
    if (!isPositiveInteger(id)) throw new UnauthorizedException('Send your user id as X-User-Id');
    request.user = { id };
    return true;
  }
}
