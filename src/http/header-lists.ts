import type { OutgoingHttpHeader } from 'node:http';

/** A header's lines as one value. */
export function joined(header: OutgoingHttpHeader | undefined): string {
  return Array.isArray(header) ? header.join(', ') : String(header ?? '');
}

/** The distinct members of a list of names, such as Vary, in lower case. */
export function namesIn(header: OutgoingHttpHeader | undefined): string[] {
  const members = joined(header).toLowerCase().split(',');
  return [...new Set(members.map((member) => member.trim()).filter(Boolean))];
}

/**
 * Whether a Cache-Control header has the directive, with or without an argument. Quotes are not honoured,
 * so that a stray one cannot hide a directive: every doubt ends in not storing.
 */
export function hasDirective(header: OutgoingHttpHeader | undefined, directive: string): boolean {
  return joined(header)
    .toLowerCase()
    .split(/[\s,;=]+/)
    .includes(directive);
}
