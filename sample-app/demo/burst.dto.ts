import { IsBoolean, IsInt, Max, Min } from 'class-validator';

export class BurstDto {
  @IsInt()
  @Min(2)
  @Max(100)
  readonly deposits!: number;

  @IsBoolean()
  readonly locked!: boolean;

  /** The requests are one deposit and its repeats, which share an idempotency key. */
  @IsBoolean()
  readonly repeated: boolean = false;
}
