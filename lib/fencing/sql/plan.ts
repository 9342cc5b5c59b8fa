import type { FenceDialect } from '../table.js';

/** What a statement may store, from least to most. A function that is `call`ed may write anything. */
const EFFECTS = ['none', 'append', 'call', 'change'] as const;
export type Effect = (typeof EFFECTS)[number];

/** What a string of SQL does, as far as fencing cares. Whatever is not understood is a `change`. */
export interface Plan {
  readonly kind:
    'data' | 'setting' | 'begin' | 'commit' | 'rollback' | 'savepoint' | 'release' | 'rollback-to';
  readonly effect: Effect;
  /** It may commit by itself, so the check has to come before it. */
  readonly commits?: 'maybe' | 'surely';
  /** It ends a transaction and begins another. */
  readonly begins?: boolean;
  /** It sets an isolation level or an access mode, so nothing may run in its transaction first. */
  readonly configures?: boolean;
  readonly readOnly?: boolean;
  readonly savepoint?: string;
  readonly isSeveral?: boolean;
  /** It may change the connection's role, or another setting but the transaction's mode. */
  readonly maySet?: boolean;
}

/** Comments, strings and quoted names. Each may be unterminated, which keeps the scan linear. */
const QUOTED: Record<FenceDialect, RegExp> = {
  postgres:
    /--.*|\/\*[^]*?(?:\*\/|$)|\be(?:'[^]*?(?:(?<!\\)(?:\\\\)*'|$))+|'[^']*'?|"([^"]*)"?|(?<![\w$])\$([a-z_]\w*|)\$[^]*?(?:\$\2\$|$)/gi,
  // MySQL runs what is inside /*! … */.
  mysql:
    /--\s.*|#.*|\/\*M?!\d*|\/\*[^]*?(?:\*\/|$)|'[^]*?(?:(?<!\\)(?:\\\\)*'|$)|"[^]*?(?:(?<!\\)(?:\\\\)*"|$)|`([^`]*)`?/g,
};

/** Words that stand before a bracket and write nothing: syntax, types and common functions. */
const HARMLESS = new Set(
  `all and any array as between by case cast distinct else except exists filter from group having in
  index intersect join lateral like limit materialized not offset on or over row select set some then
  union using values when where char decimal numeric timestamp varchar abs array_agg avg bool_and
  bool_or ceil clock_timestamp coalesce concat concat_ws convert count current_setting current_timestamp database date
  date_format date_trunc extract floor found_rows generate_series greatest group_concat if ifnull
  json_agg json_array json_arrayagg json_build_array json_build_object json_extract json_object
  jsonb_agg jsonb_build_array jsonb_build_object lag last_insert_id lead least length lower max min now
  nullif pg_sleep rank round row_count row_number row_to_json set_config sleep string_agg substring sum
  timestampdiff to_char to_json to_jsonb trim unnest upper utc_timestamp version`.split(/\s+/),
);

const SETTING =
  /^(?:set|reset|show|use|listen|unlisten|discard|prepare|deallocate|xa|get|(?:commit|rollback) prepared)\b/;
const READ =
  /^(?:\(|(?:select|with|values|table|explain|describe|desc|declare|fetch|move|close)\b)/;
const MYSQL_IN_TRANSACTION = /^(?:update|delete|replace|load|(?:create|drop) temporary)\b/;

/** Apps send the same few texts again and again. */
const known: Record<FenceDialect, Map<string, Plan>> = { postgres: new Map(), mysql: new Map() };
const MAX_KNOWN = 500;
const MAX_KNOWN_LENGTH = 4000;

export function planOf(sql: string, dialect: FenceDialect): Plan {
  if (sql.length > MAX_KNOWN_LENGTH) return read(sql, dialect);
  const plans = known[dialect];
  let plan = plans.get(sql);
  if (plan) return plan;
  if (plans.size === MAX_KNOWN) plans.clear();
  plans.set(sql, (plan = read(sql, dialect)));
  return plan;
}

function read(sql: string, dialect: FenceDialect): Plan {
  const statements = sql
    .replace(QUOTED[dialect], (_, name?: string) =>
      name === undefined ? ' ' : ` _${name.replace(/\W/g, '_')} `,
    )
    .toLowerCase()
    .replace(/\s+/g, ' ');
  // The semicolons of a function's body end no statement.
  if (/\bbegin atomic\b/.test(statements)) return { kind: 'data', effect: 'change' };
  const plans = statements
    .split(';')
    .map((text) => text.trim())
    .filter(Boolean)
    .map((text) => planOfOne(text, dialect));
  const plan = plans.length === 1 ? plans[0]! : combine(plans);
  const sets = /(?:^|;) ?(?:set(?! transaction)|reset|discard|do|call|execute)\b|set_config/;
  return { ...plan, maySet: plan.effect === 'call' || sets.test(statements) };
}

function planOfOne(text: string, dialect: FenceDialect): Plan {
  const isMysql = dialect === 'mysql';
  const control = controlOf(text);
  if (control) return { effect: 'none', ...control };
  if (/^insert\b/.test(text)) {
    return { kind: 'data', effect: /\bupdate\b/.test(text) ? 'change' : 'append' };
  }
  if (isMysql && /^set\b.*\bautocommit\b/.test(text)) {
    return { kind: /= ?(?:0|off|false)\b/.test(text) ? 'setting' : 'commit', effect: 'none' };
  }
  const isQuery = isMysql ? /^(?:do\b|set (?!statement\b).*\()/ : /^(?:lock|copy\b.*\bto)\b/;
  if (READ.test(text) || isQuery.test(text)) return { kind: 'data', effect: effectOfQuery(text) };
  if (SETTING.test(text) && !/^set statement\b/.test(text)) {
    return { kind: 'setting', effect: 'none', ...(/^set\b/.test(text) && modeOf(text)) };
  }
  if (!isMysql || MYSQL_IN_TRANSACTION.test(text)) return { kind: 'data', effect: 'change' };
  // All else is DDL or administration, which commits, or runs code that may.
  const commits = /^(?:call|execute|begin|set)\b/.test(text) ? 'maybe' : 'surely';
  return { kind: 'data', effect: /^(?:un)?lock\b/.test(text) ? 'none' : 'change', commits };
}

function controlOf(text: string): Omit<Plan, 'effect'> | undefined {
  const savepoint = /\w*$/.exec(text.slice(-200))![0].replace(/^_/, '');
  const begins = /\band chain\b/.test(text);
  if (/^(?:begin(?! not atomic)|start transaction)\b/.test(text)) {
    return { kind: 'begin', ...modeOf(text) };
  }
  if (/^savepoint\b/.test(text)) return { kind: 'savepoint', savepoint };
  if (/^release\b/.test(text)) return { kind: 'release', savepoint };
  if (/^rollback (?:\w+ )?to\b/.test(text)) return { kind: 'rollback-to', savepoint };
  if (/^(?:rollback|abort)\b(?! prepared)/.test(text)) return { kind: 'rollback', begins };
  if (/^(?:commit|end|prepare transaction)\b(?! prepared)/.test(text)) {
    return { kind: 'commit', begins };
  }
  return undefined;
}

function modeOf(text: string): Pick<Plan, 'configures' | 'readOnly'> {
  const access = /\btransaction_read_only\b.*\b(on|off)\b|\bread (only|write)\b/.exec(text);
  const isForSession = /\b(?:session|global|persist)\b/.test(text);
  return {
    configures: access !== null || /\bisolation\b/.test(text),
    readOnly: access && !isForSession ? /^on/.test(access[1] ?? access[2]!) : undefined,
  };
}

function effectOfQuery(text: string): Effect {
  if (/\b(?:insert|(?<!for |key )update|delete|merge|into(?! @))\b/.test(text)) return 'change';
  for (const [, name] of text.matchAll(/(?<![\w$.])([\w$.]+) ?\(/g)) {
    if (!HARMLESS.has(name!)) return 'call';
  }
  return 'none';
}

/** Several statements in one string. */
function combine(plans: Plan[]): Plan {
  const effect = EFFECTS.findLast((one) => plans.some((plan) => plan.effect === one)) ?? 'none';
  const configures = plans.some((plan) => plan.configures);
  const readOnly = plans.findLast((plan) => plan.readOnly !== undefined)?.readOnly;
  const [first, ...rest] = plans.filter((plan) => plan.kind !== 'setting');
  if (!first) return { kind: 'setting', effect, configures, readOnly };

  if (first.kind === 'rollback' && effect === 'none') return first;

  const isBoundary = ({ kind, commits }: Plan): boolean =>
    ['begin', 'commit', 'rollback'].includes(kind) || commits === 'surely';
  if (first.kind === 'begin' && !rest.some((plan) => isBoundary(plan) || plan.commits)) {
    return { kind: 'begin', effect, readOnly, isSeveral: true };
  }
  const last = plans.findLast(isBoundary);
  const commits = last ? 'surely' : plans.find((plan) => plan.commits)?.commits;
  const begins = last?.kind === 'begin' || last?.begins;
  return { kind: 'data', effect, commits, begins, configures, isSeveral: true };
}
