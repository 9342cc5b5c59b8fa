import { HttpException, HttpStatus } from '@nestjs/common';

/** Answers in the same shape as the library's lock errors. Nothing has been booked. */
class WalletException extends HttpException {
  constructor(statusCode: HttpStatus, code: string, message: string) {
    super({ statusCode, message, code }, statusCode);
  }
}

export class InsufficientFundsException extends WalletException {
  constructor() {
    super(HttpStatus.UNPROCESSABLE_ENTITY, 'INSUFFICIENT_FUNDS', 'The balance is too low.');
  }
}

export class BalanceLimitException extends WalletException {
  constructor() {
    super(HttpStatus.UNPROCESSABLE_ENTITY, 'BALANCE_LIMIT', 'The balance would be too high.');
  }
}

export class KeyReusedException extends WalletException {
  constructor() {
    super(
      HttpStatus.UNPROCESSABLE_ENTITY,
      'KEY_REUSED',
      'This Idempotency-Key came with another request.',
    );
  }
}
