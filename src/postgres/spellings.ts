// PostgreSQL finds one row by many texts: '007' and '7', a UUID in either case, '1.50' and '1.5'. The application may use any
// of them as a key. Each kind of column has one canonical spelling, by which all the others are evicted.

export type ColumnKind = 'text' | 'caseless' | 'padded' | 'number' | 'uuid' | 'date' | 'timestamp' | 'timestamptz';

/** By the name of a column's type, or of its domain's base type. Any enum goes by `anyenum`. */
export const KINDS: ReadonlyMap<string, ColumnKind> = new Map([
  ['text', 'text'],
  ['varchar', 'text'],
  ['name', 'text'],
  ['bool', 'text'],
  ['anyenum', 'text'],
  ['citext', 'caseless'],
  ['bpchar', 'padded'],
  ['int2', 'number'],
  ['int4', 'number'],
  ['int8', 'number'],
  ['numeric', 'number'],
  ['uuid', 'uuid'],
  ['date', 'date'],
  ['timestamp', 'timestamp'],
  ['timestamptz', 'timestamptz'],
]);

const PLAIN_INTEGER = /^[1-9]\d*$/;
const INTEGER = /^\s*([+-]?\d{1,1000})(?:\.0*)?\s*$/;
const UUID_DIGITS = /^(\w{8})(\w{4})(\w{4})(\w{4})(\w{12})$/;
const DATE = /^\d{4}-\d\d-\d\d$/;
const TIME = /^\d{4}-\d\d-\d\d[T ]\d\d:\d\d(?::\d\d(?:\.\d+)?)?(Z|[+-]\d\d:\d\d)?$/;

/** The same for all texts that find the same row. Undefined if it cannot be told which row the text finds. */
export function canonical(kind: ColumnKind, text: string): string | undefined {
  switch (kind) {
    case 'text':
      return text;
    case 'caseless':
      // Coarser than any one locale's rules, which only evicts more.
      return text.normalize('NFKD').replace(/\p{M}/gu, '').toLowerCase().toUpperCase().toLowerCase().trimEnd();
    case 'padded':
      return text.trimEnd();
    case 'number': {
      if (PLAIN_INTEGER.test(text)) return text;
      const digits = INTEGER.exec(text)?.[1];
      if (digits !== undefined) return String(BigInt(digits));
      return Number.isFinite(Number(text)) ? String(Number(text)) : undefined;
    }
    case 'uuid': {
      const digits = UUID_DIGITS.exec(text.replace(/[{}-]/g, '').toLowerCase());
      return digits?.slice(1).join('-');
    }
    case 'date':
      return DATE.test(text) ? text : undefined;
    case 'timestamp':
    case 'timestamptz': {
      const match = TIME.exec(text);
      if (match?.[1]) return kind === 'timestamptz' || match[1] === 'Z' ? instantOf(text) : undefined;
      return match && kind === 'timestamp' ? instantOf(`${text}Z`) : undefined;
    }
  }
}

/** The texts that a column's value is evicted by: as it is stored, canonical, and as drivers commonly give it. */
export function spellingsOf(kind: ColumnKind, stored: string): string[] {
  const spellings = [stored, canonical(kind, stored)];
  if (kind === 'caseless') spellings.push(stored.toLowerCase());
  // Prisma reads a timestamp without a zone as UTC, and pg as local time.
  if (kind === 'timestamp') spellings.push(instantOf(stored));
  return [...new Set(spellings)].filter((spelling) => spelling !== undefined);
}

function instantOf(text: string): string | undefined {
  const time = Date.parse(text);
  return Number.isNaN(time) ? undefined : new Date(time).toISOString();
}
