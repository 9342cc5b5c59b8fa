// Databases compare text by the Unicode Collation Algorithm, and so does `Intl.Collator`. That gives
// no sort keys, so a character is folded by searching for the plain letters that it is equal to.

/** ASCII, Greek, Cyrillic, Hebrew, Arabic, hiragana and Han. Of equal letters, the earlier is used. */
const ALPHABETS = [
  [0x20, 0x7e],
  [0x3b1, 0x3c9],
  [0x430, 0x44f],
  [0x5ea, 0x5d0],
  [0x621, 0x64a],
  [0x3093, 0x3041],
  [0x4e00, 0x9fa5],
] as const;
/** Sorts after every character. */
const LAST = '\uffff';
/** What the older Unicode versions behind `utf8mb4_unicode_ci` and `_520_ci` read differently. */
const FORMERLY: Partial<Record<string, string>> = {
  '\u06de': '',
  '\u108d': '',
  '\u09f4': '1',
  '\u09f5': '2',
  '\u09f6': '3',
  '\u09f7': '4',
};
const MAX_REMEMBERED = 10_000;

const remembered = new Map<string, string>();
/** Made on first use, which an app whose ids are ASCII never gets to. */
let collation: { compare: (a: string, b: string) => number; alphabet: string[] } | undefined;

/** The text without its case, accents, width, padding and ignorable characters. */
export function foldText(text: string): string {
  return text
    .replace(/[^ -~]/gu, foldCharacter)
    .toUpperCase()
    .toLowerCase()
    .normalize('NFC')
    .trim();
}

function foldCharacter(character: string): string {
  let folded = FORMERLY[character] ?? remembered.get(character);
  if (folded !== undefined) return folded;
  folded =
    respell(character) ??
    Array.from(character.normalize('NFKD'), (part) => respell(part) ?? part).join('');
  if (remembered.size >= MAX_REMEMBERED) remembered.clear();
  remembered.set(character, folded);
  return folded;
}

/** The character in letters of `ALPHABETS`, such as `AE` for `Æ` and none for an accent. */
function respell(character: string): string | undefined {
  if (/[\p{Cc}\p{Cf}]/u.test(character)) return '';
  const { compare, alphabet } = (collation ??= loadCollation());
  let spelling = '';
  while (compare(spelling, character) < 0) {
    // Finds the first letter after which the spelling can still go on to reach the character.
    let [low, high] = [0, alphabet.length];
    while (low < high) {
      const middle = (low + high) >> 1;
      if (compare(spelling + alphabet[middle]! + LAST, character) < 0) low = middle + 1;
      else high = middle;
    }
    if (low === alphabet.length) return undefined;
    spelling += alphabet[low]!;
  }
  return compare(spelling, character) === 0 ? spelling : undefined;
}

function loadCollation(): NonNullable<typeof collation> {
  const { compare } = new Intl.Collator('en', { sensitivity: 'base' });
  const letters = ALPHABETS.flatMap(([first, last]) =>
    Array.from({ length: Math.abs(last - first) + 1 }, (_, i) =>
      String.fromCharCode(first + Math.sign(last - first) * i),
    ),
  );
  const alphabet = letters.filter(
    (letter) => letter.normalize('NFKD') === letter && compare(letter, '') > 0,
  );
  return { compare, alphabet: alphabet.sort(compare) };
}
