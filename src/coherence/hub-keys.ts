import { redisSegment } from '../common/keys.js';

// The markers share the hub's Cluster slot, so that one is created or removed in the same step as the count is read.

export function hubKey(prefix: string): string {
  return `${prefix}{hub}`;
}

export function markerKey(prefix: string, group: string): string {
  return `${hubKey(prefix)}:${group.split(':').map(redisSegment).join(':')}`;
}
