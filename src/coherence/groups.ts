import { type KeyPart, scopedId, withoutTenant } from '../common/keys.js';

// A group is a set of entries that one eviction voids at constant cost.

const TAG = 't:';

/** All of a cache's entries, or one tenant's. */
export function cacheGroup(cache: string, tenant?: string): string {
  return tenant === undefined ? `c:${cache}` : `c:${cache}:${tenant}`;
}

export function tagGroup(tag: KeyPart, tenant: string | undefined): string {
  return TAG + scopedId(tenant, tag);
}

export function tagsAmong(groups: readonly string[]): string[] {
  return groups.filter((group) => group.startsWith(TAG)).map((group) => withoutTenant(group.slice(TAG.length)));
}
