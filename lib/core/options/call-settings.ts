import { hostname } from 'node:os';
import { LockConfigError } from '../errors.js';
import type { IdType, LockDefaults, LockOptions } from './call-options.js';
import { EXCLUSIVE, type LockMode } from './lock-mode.js';
import { ID_TYPES } from './user-asset-key.js';
import {
  badSetting,
  MAX_DURATION_MS,
  readBoolean,
  readChoice,
  readInteger,
  refuseUnknown,
} from './values.js';

/** A call's options, checked and with the defaults filled in. */
export interface CallSettings extends Readonly<Required<Omit<LockDefaults, 'idType'>>> {
  readonly idType: IdType | undefined;
  readonly signal: AbortSignal | undefined;
  readonly reentrant: boolean;
  readonly mode: LockMode;
  readonly label: string;
  readonly template: string | undefined;
  readonly allowInTransaction: boolean;
  /** A leader's term or a scheduled run, which takes further locks for its data. */
  readonly isJob: boolean;
}

/** Shared by the options and by the environment variables that stand for them. */
export const DURATIONS = {
  waitMs: { min: 0, max: MAX_DURATION_MS, orInfinity: true },
  leaseMs: { min: 1, max: MAX_DURATION_MS },
  maxHoldMs: { min: 1, max: MAX_DURATION_MS, orInfinity: true },
} as const;
export const ON_LOST = ['throw', 'return'] as const;

const PROCESS_LABEL = `${hostname()}:${process.pid}`;
export const LEASE_OPTIONS = ['leaseMs', 'renew', 'maxHoldMs'];
export const CALLER_OPTIONS = ['signal', 'label', 'template', 'allowInTransaction'];
const DEFAULTS = ['waitMs', ...LEASE_OPTIONS, 'onLost', 'awaitRelease', 'idType'];
const ALL = [...DEFAULTS, 'reentrant', 'mode', 'limit', 'weight', ...CALLER_OPTIONS];

const BUILT_IN: CallSettings = {
  waitMs: 2000,
  leaseMs: 20_000,
  renew: true,
  maxHoldMs: Infinity,
  onLost: 'throw',
  awaitRelease: true,
  idType: undefined,
  signal: undefined,
  reentrant: true,
  mode: EXCLUSIVE,
  label: PROCESS_LABEL,
  template: undefined,
  allowInTransaction: false,
  isJob: false,
};

/** The settings of a call without options. */
export function defaultCallSettings(defaults: LockDefaults = {}): CallSettings {
  refuseUnknown('defaults', defaults, DEFAULTS);
  return resolveCallSettings(defaults);
}

/** Throws a `LockConfigError` that names a bad option. */
export function resolveCallSettings(
  options: LockOptions | undefined,
  base: CallSettings = BUILT_IN,
): CallSettings {
  if (options === undefined) return base;
  refuseUnknown('options', options, ALL);
  const { signal } = options;
  if (signal !== undefined && typeof signal?.addEventListener !== 'function') {
    throw badSetting('signal', 'an AbortSignal', signal);
  }
  const label = readText('label', options.label);
  return {
    waitMs: readInteger('waitMs', options.waitMs, DURATIONS.waitMs) ?? base.waitMs,
    leaseMs: readInteger('leaseMs', options.leaseMs, DURATIONS.leaseMs) ?? base.leaseMs,
    renew: readBoolean('renew', options.renew) ?? base.renew,
    maxHoldMs: readInteger('maxHoldMs', options.maxHoldMs, DURATIONS.maxHoldMs) ?? base.maxHoldMs,
    onLost: readChoice('onLost', options.onLost, ON_LOST) ?? base.onLost,
    awaitRelease: readBoolean('awaitRelease', options.awaitRelease) ?? base.awaitRelease,
    idType: readChoice('idType', options.idType, ID_TYPES) ?? base.idType,
    signal,
    reentrant: readBoolean('reentrant', options.reentrant) ?? true,
    mode: readMode(options),
    label: label ? `${PROCESS_LABEL} ${label}` : PROCESS_LABEL,
    template: readText('template', options.template),
    allowInTransaction: readBoolean('allowInTransaction', options.allowInTransaction) ?? false,
    isJob: base.isJob,
  };
}

export function forJobs(defaults = BUILT_IN): CallSettings {
  return { ...defaults, renew: true, maxHoldMs: Infinity, awaitRelease: true, isJob: true };
}

function readMode(options: LockOptions): LockMode {
  const { mode: access = 'write' } = options;
  if (access !== 'read' && access !== 'write') {
    throw badSetting('mode', `'read' or 'write'`, access);
  }
  const limit = readInteger('limit', options.limit, { min: 1 });
  const weight = readInteger('weight', options.weight, { min: 1 }) ?? 1;
  if (weight > (limit ?? 1)) {
    throw new LockConfigError(`weight ${weight} can never fit under limit ${limit ?? 1}.`);
  }
  if (access === 'read') return { access, limit: limit ?? Infinity, weight };
  return limit === undefined || limit === 1 ? EXCLUSIVE : { access, limit, weight };
}

function readText(name: string, value: unknown): string | undefined {
  if (value === undefined) return undefined;
  if (typeof value !== 'string') throw badSetting(name, 'a string', value);
  return value.toWellFormed();
}
