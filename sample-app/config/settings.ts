import type { ConfigService } from '@nestjs/config';
import { plainToInstance, Type } from 'class-transformer';
import { IsInt, IsOptional, IsString, Matches, Max, Min, validateSync } from 'class-validator';

/** The wallet's own part of `.env.example`. The library reads and checks the rest. */
export class Settings {
  @IsString()
  readonly HOST: string = '127.0.0.1';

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
}

/** A blank variable keeps its default. A bad one stops the boot. */
export function readSettings(config: ConfigService): Settings {
  const given = Object.keys(new Settings())
    .map((name) => [name, config.get<string>(name)?.trim()])
    .filter(([, value]) => value);
  const settings = plainToInstance(Settings, Object.fromEntries(given) as object);
  const problems = validateSync(settings, { stopAtFirstError: true }).flatMap((error) =>
    Object.values(error.constraints ?? {}),
  );
  if (problems.length > 0) throw new Error(`Bad settings: ${problems.join('; ')}.`);
  return settings;
}
