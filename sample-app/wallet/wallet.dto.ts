import { BadRequestException, createParamDecorator } from '@nestjs/common';
import { Transform } from 'class-transformer';
import { ValidateBy } from 'class-validator';
import type { Request } from 'express';

export function isPositiveInteger(value: unknown): value is number {
  return Number.isSafeInteger(value) && (value as number) > 0;
}

/** Digits only: `Number` alone would take `0x2a` and `4.2e1` for user 42. */
export function parseDigits(text = ''): number {
  return /^\d+$/.test(text) ? Number(text) : NaN;
}

function IsPositiveInteger(): PropertyDecorator {
  return ValidateBy({
    name: 'isPositiveInteger',
    validator: {
      validate: isPositiveInteger,
      defaultMessage: () => `$property must be a whole number from 1 to ${Number.MAX_SAFE_INTEGER}`,
    },
  });
}

/** The optional header. A blank one is refused, since the library would take it for no key. */
export const IdempotencyKey = createParamDecorator((_data: unknown, context) => {
  const key = context.switchToHttp().getRequest<Request>().header('idempotency-key');
  if (key === undefined || /^[ -~]{1,255}$/.test(key)) return key;
  throw new BadRequestException('Idempotency-Key must be 1 to 255 ASCII characters');
});

export class UserIdDto {
  @Transform(({ value }) => parseDigits(value as string))
  @IsPositiveInteger()
  readonly userId!: number;
}

export class AmountDto {
  /** In minor units, such as cents. */
  @IsPositiveInteger()
  readonly amount!: number;
}

export class TransferDto extends AmountDto {
  @IsPositiveInteger()
  readonly from!: number;

  @IsPositiveInteger()
  readonly to!: number;
}
