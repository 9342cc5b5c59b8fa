import { hostname } from 'node:os';
import { LockConfigError } from '../errors.js';
import type {
  LeadOptions,
  LockDefaults,
  LockOptions,
  ResumeOptions,
  RunOnceOptions,
} from './call-options.js';
import { EXCLUSIVE, type LockMode } from './lock-mode.js';
import { ID_TYPES, type IdType } from './user-asset-key.js';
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
const LEASE = ['leaseMs', 'renew', 'maxHoldMs'];
const CALLER = ['signal', 'label', 'template', 'allowInTransaction'];
const KNOWN = {
  defaults: ['waitMs', ...LEASE, 'onLost', 'awaitRelease', 'idType'],
  lead: [...LEASE, ...CALLER],
  runOnce: ['windowMs', ...LEASE, 'onLost', ...CALLER],
  resume: ['waitMs', ...LEASE, 'onLost', 'awaitRelease', ...CALLER],
};
const ALL = [...KNOWN.defaults, 'reentrant', 'mode', 'limit', 'weight', ...CALLER];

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
  refuseUnknown('defaults', defaults, KNOWN.defaults);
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

/** A leader waits and leads for as long as it takes, whatever suits the app's short calls. */
export function leadSettings(
  options: LeadOptions = {},
  defaults: CallSettings = BUILT_IN,
): CallSettings {
  refuseUnknown('options', options, KNOWN.lead);
  return resolveCallSettings(options, { ...forJobs(defaults), waitMs: Infinity, onLost: 'throw' });
}

/** A job never waits, and is renewed unless it says otherwise, so that runs can't overlap. */
export function runOnceSettings(
  options: RunOnceOptions,
  defaults: CallSettings = BUILT_IN,
): { settings: CallSettings; windowMs: number } {
  refuseUnknown('options', options, KNOWN.runOnce);
  const { windowMs: given, ...rest } = options;
  const windowMs = readInteger('windowMs', given, DURATIONS.leaseMs);
  if (windowMs === undefined) throw badSetting('windowMs', 'given', given);
  const settings = resolveCallSettings(rest, forJobs(defaults));
  return { settings: { ...settings, waitMs: 0, reentrant: false }, windowMs };
}

/** A resumed lock is the ticket's, so it never joins an enclosing one. */
export function resumeSettings(
  options: ResumeOptions = {},
  defaults: CallSettings = BUILT_IN,
): CallSettings {
  refuseUnknown('options', options, KNOWN.resume);
  return { ...resolveCallSettings(options, defaults), reentrant: false };
}

function forJobs(defaults: CallSettings): CallSettings {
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
