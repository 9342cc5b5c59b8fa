import 'reflect-metadata';
import { isIPv4 } from 'node:net';
import { applyDecorators } from '@nestjs/common';
import { plainToInstance, Transform, Type } from 'class-transformer';
import {
  IsBoolean,
  IsInt,
  IsOptional,
  IsString,
  Matches,
  Max,
  Min,
  validateSync,
} from 'class-validator';
import type { LockConfigSource } from 'nestjs-distributed-lock/core';

function parseBoolean(text: string): boolean | undefined {
  if (/^(true|yes|on|1)$/i.test(text)) return true;
  return /^(false|no|off|0)$/i.test(text) ? false : undefined;
}

function IsBooleanText(): PropertyDecorator {
  return applyDecorators(
    Transform(({ value }) => parseBoolean(value as string) ?? value),
    IsBoolean({ message: '$property must be true or false' }),
  );
}

function isLoopback(host: string): boolean {
  return isIPv4(host) ? host.startsWith('127.') : /^(localhost|::1)$/i.test(host);
}

/** The wallet's own part of `.env.example`. The library reads and checks the rest. */
export class Settings {
  @IsString()
  readonly HOST: string = '127.0.0.1';

  @IsBooleanText()
  readonly ALLOW_REMOTE_CLIENTS: boolean = false;

  @Type(() => Number)
  @Max(65_535)
  @Min(0)
  @IsInt()
  readonly PORT: number = 3000;

  @IsOptional()
  @Matches(/^postgres(ql)?:\/\//, { message: '$property must start with postgres://' })
  readonly DATABASE_URL: string | undefined = undefined;

  @Type(() => Number)
  @Max(60_000)
  @Min(0)
  @IsInt()
  readonly PAYMENT_LATENCY_MS: number = 50;

  @Type(() => Number)
  @Max(10_000)
  @Min(1)
  @IsInt()
  readonly PAYMENT_MAX_CALLS: number = 10;

  @IsBooleanText()
  readonly PAYOUT_WORKER: boolean = true;
}

/** A blank variable keeps its default. A bad one stops the boot. */
export function readSettings(config: LockConfigSource): Settings {
  const given = Object.keys(new Settings())
    .map((name) => [name, (config.get(name) as string | undefined)?.trim()])
    .filter(([, value]) => value);
  const settings = plainToInstance(Settings, Object.fromEntries(given) as object);
  const problems = validateSync(settings, { stopAtFirstError: true }).flatMap((error) =>
    Object.values(error.constraints ?? {}),
  );
  if (!settings.ALLOW_REMOTE_CLIENTS && !isLoopback(settings.HOST)) {
    problems.push(
      'HOST must be a loopback address, since the wallet has no authentication and anybody who ' +
        'reaches it can move money. To listen there all the same, set ALLOW_REMOTE_CLIENTS=true',
    );
  }
  if (problems.length > 0) throw new Error(`Bad settings: ${problems.join('; ')}.`);
  return settings;
}
