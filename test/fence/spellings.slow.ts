import { afterAll, beforeAll, describe, expect, it } from '@jest/globals';
import { userAssetKey } from 'nestjs-distributed-lock/core';
import { foldedKeys } from '../../lib/core/options/folded-keys.js';
import { DATABASES } from './databases.js';

const UUID = 'a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11';
const NUMBERS = [
  '42',
  '042',
  ' 42 ',
  '+42',
  '42.',
  '42.0',
  '4.2e1',
  '420e-1',
  '42e',
  '0x2A',
  '4_2',
];
const LARGE = ['9007199254740993', '9007199254740993.0', '9.007199254740993e15'];
const UUIDS = [
  UUID,
  UUID.toUpperCase(),
  `{${UUID}}`,
  UUID.replaceAll('-', '').replace(/.{4}(?!$)/g, '$&-'),
];
const NAMES = ['alice', 'ALICE', 'alice ', 'Álice', 'ali\u200bce', 'ＡＬＩＣＥ', 'ALİCE', 'alıce']
  .concat(['strasse', 'straße', 'strase', 'soren', 'Søren', 'aero', 'Ærø', 'a😀', 'a🙂'])
  .concat(['さくら', 'サクラ', 'οδος', 'ΟΔΌΣ', 'пётр', 'ПЕТР', '王', '⺩']);

const COLUMNS = {
  postgres: [
    ['citext', NAMES],
    ['uuid', UUIDS],
    ['bigint', NUMBERS],
    ['numeric', [...NUMBERS, ...LARGE]],
  ],
  mysql: [
    ['varchar(50) COLLATE utf8mb4_general_ci', NAMES],
    ['varchar(50) COLLATE utf8mb4_unicode_ci', NAMES],
    ['varchar(50) CHARSET utf8mb4', NAMES],
    // MySQL reads only the digits at the start of the last two. They need `idType: 'integer'`.
    ['bigint', [...NUMBERS.slice(0, -2), ...LARGE]],
  ],
};

function exclude(a, b) {
  const [ours, theirs] = [a, b].map(userAssetKey).map((key) => [key, ...foldedKeys(key)]);
  return ours!.some((key) => theirs!.includes(key));
}

describe.each(DATABASES)('on $name', ({ dialect, start }) => {
  let database;
  beforeAll(async () => {
    database = await start();
    await database.query(dialect === 'postgres' ? 'CREATE EXTENSION citext' : 'SET NAMES utf8mb4');
  }, 300_000);
  afterAll(() => database.stop());

  it.each<any>(COLUMNS[dialect])(
    'ids that find one row by a %s exclude each other',
    async (type, ids) => {
      await database.query('DROP TABLE IF EXISTS users');
      await database.query(`CREATE TABLE users (id ${type}, n int)`);
      const refused = () => [];
      for (const [n, id] of ids.entries()) {
        await database.query(`INSERT INTO users VALUES ('${id}', ${n})`).catch(refused);
      }
      const pairs: string[][] = [];
      for (const id of ids) {
        const rows = await database.query(`SELECT n FROM users WHERE id = '${id}'`).catch(refused);
        pairs.push(...rows.map(({ n }) => [id, ids[n]]).filter(([a, b]) => a !== b));
      }
      expect(pairs.length).toBeGreaterThan(1);
      expect(pairs.filter(([a, b]) => !exclude(a, b))).toEqual([]);
    },
  );

  if (dialect !== 'mysql') return;

  it('every character that a Unicode collation reads as ASCII, or ignores, is folded so', async () => {
    const all = Array.from({ length: 0x20000 }, (_, code) => code).filter(
      (code) => code >> 11 !== 27,
    );
    await database.query('CREATE TABLE characters (code int)');
    await database.query(`INSERT INTO characters VALUES (${all.join('),(')})`);
    const collations = await database.query(
      `SELECT collation_name AS name FROM information_schema.collation_character_set_applicability
       WHERE collation_name REGEXP '^(utf8mb4_(general_ci|unicode_ci|unicode_520_ci|0900_ai_ci))$'`,
    );
    expect(collations.length).toBeGreaterThan(2);
    for (const { name } of collations) {
      const rows = await database.query(
        `SELECT code, HEX(WEIGHT_STRING(CONVERT(CHAR(code USING utf32) USING utf8mb4) COLLATE ${name})) AS weight
         FROM characters`,
      );
      const ascii = new Map(
        rows.slice(0, 127).map((row) => [row.weight, String.fromCharCode(row.code)]),
      );
      const pairs = rows.flatMap(({ code, weight }) => {
        const letters = (weight.match(/.{4}/g) ?? []).map((part) => ascii.get(part));
        return letters.includes(undefined) ? [] : [[String.fromCodePoint(code), letters.join('')]];
      });
      expect(pairs.length).toBeGreaterThan(500);
      expect([name, pairs.filter(([a, b]) => !exclude(`q${a}q`, `q${b}q`))]).toEqual([name, []]);
    }
  });
});
