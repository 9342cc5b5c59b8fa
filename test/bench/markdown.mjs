/** A table of `items`, with `columns` as `{ heading: (item) => cell }`. The first is text. */
export function table(items, columns) {
  const headings = Object.keys(columns);
  const rows = items.map((item) => Object.values(columns).map((cell) => String(cell(item))));
  const widths = headings.map((heading, column) =>
    Math.max(3, heading.length, ...rows.map((row) => row[column].length)),
  );
  const pad = (cell, column) => cell[column ? 'padStart' : 'padEnd'](widths[column]);
  const rule = widths.map((width, column) => '-'.repeat(width - 1) + (column ? ':' : '-'));
  return [headings, rule, ...rows].map((row) => `| ${row.map(pad).join(' | ')} |`).join('\n');
}

/** Whole above 100, else three significant digits. */
export function figure(value) {
  const digits =
    Math.abs(value) >= 100 ? { maximumFractionDigits: 0 } : { maximumSignificantDigits: 3 };
  return value.toLocaleString('en-US', digits);
}

export function print(...paragraphs) {
  console.log(`${paragraphs.join('\n\n')}\n`);
}

/** Checks are `{ what, measured, target, met }`. A figure without a target has no `met`. */
export function targetTable(checks) {
  return table(checks, {
    Measure: (check) => check.what,
    Measured: (check) => check.measured,
    Target: (check) => check.target,
    Met: (check) => ({ true: 'yes', false: 'NO' })[check.met] ?? '',
  });
}

export function reported(what, value, unit = '') {
  return { what, measured: figure(value) + unit, target: '' };
}

export function atLeast(what, value, limit, unit = '') {
  const target = `≥ ${figure(limit)}${unit}`;
  return { what, measured: figure(value) + unit, target, met: value >= limit };
}

export function atMost(what, value, limit, unit = '') {
  const target = limit === 0 ? '0' : `≤ ${figure(limit)}${unit}`;
  return { what, measured: figure(value) + unit, target, met: value <= limit };
}
