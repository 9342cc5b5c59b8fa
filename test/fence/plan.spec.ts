import { expect, it } from '@jest/globals';
import { planOf } from '../../lib/fencing/sql/plan.js';

it.each([
  ['postgres', `SELECT "update", 'delete; x()', count(*) FROM a FOR NO KEY UPDATE`, 'none'],
  ['postgres', `SELECT '\\'; DELETE FROM a --'`, 'change'],
  ['postgres', `SELECT E'\\'; DELETE FROM a --'`, 'none'],
  ['postgres', `SELECT E'a''\\'; DELETE FROM a --'`, 'none'],
  ['postgres', `SELECT E'\\\\'; DELETE FROM a`, 'change'],
  ['postgres', `SELECT $1, $a$ ; DELETE $a$`, 'none'],
  ['postgres', `SELECT billing.sum(1)`, 'call'],
  ['postgres', `SELECT 1 INTO copy`, 'change'],
  ['postgres', `MERGE INTO a USING b ON true WHEN MATCHED THEN DELETE`, 'change'],
  ['mysql', `SELECT '\\'; DELETE FROM a', "\\"; DELETE" # ; DELETE`, 'none'],
  ['mysql', `SELECT 1--1; DELETE FROM a`, 'change'],
  ['mysql', `SELECT '', 1 INTO @a, @b`, 'none'],
  ['mysql', `INSERT INTO a VALUES ('update')`, 'append'],
])('on %s, %s has the effect %s', (dialect: any, sql, effect) => {
  expect(planOf(sql, dialect).effect).toBe(effect);
});

it.each(['postgres', 'mysql'])('reads millions of escapes on %s', (dialect: any) => {
  const sql = `SELECT E'${`\\'\\\\`.repeat(3_000_000)}'; DELETE FROM a`;
  expect(planOf(sql, dialect).effect).toBe('change');
});
