import * as v from 'valibot';
import { type Duration, duration, parseOptions } from '../../common/options.js';
import type { RedisTarget } from '../../redis/client.js';
import { escapeKey } from '../escape.js';
import { addressOf, Server } from '../server.js';
import { checkCompactEncoding, checkConfigAccess, checkLazyFreeing } from './config-checks.js';
import { type Facts, gatherFacts } from './facts.js';
import { type Finding, type Severity, type Use, weigh, worstOf } from './finding.js';
import { checkBunchedExpiry, checkLeftovers } from './key-checks.js';
import { checkEvictable, checkEvictions, checkHeadroom } from './memory-checks.js';
import { checkPolicy } from './policy-check.js';

export interface DiagnoseOptions {
  /** What the server is for. If left out, both uses are explained, and what breaks only one of them is a warning. */
  use?: Use;
  /** How long to watch for evictions. Default 1 s. */
  watch?: Duration;
}

export interface NodeDiagnosis {
  node: string;
  /** Such as `Redis 7.0.15`. */
  server: string;
  usedBytes: number;
  /** Null when there is no limit. */
  maxBytes: number | null;
  findings: Finding[];
}

export interface Diagnosis {
  /** The worst of all findings. */
  severity: Severity;
  nodes: NodeDiagnosis[];
}

const CHECKS = [
  checkPolicy,
  checkHeadroom,
  checkEvictable,
  checkEvictions,
  checkBunchedExpiry,
  checkLeftovers,
  checkCompactEncoding,
  checkLazyFreeing,
  checkConfigAccess,
];

const optionsSchema = v.strictObject({
  use: v.optional(v.picklist(['cache', 'dedup', 'both'])),
  watch: v.optional(duration(0, 600_000), 1000),
});

/** Says what each master's settings mean for caching and for dedup. It changes nothing. */
export async function diagnose(redis: RedisTarget, options: DiagnoseOptions = {}): Promise<Diagnosis> {
  const { use, watch } = parseOptions(optionsSchema, options, 'doctor');
  return Server.using(redis, async (server) => {
    const nodes = await Promise.all(
      server.masters().map(async (node) => examine(addressOf(node), await gatherFacts(server, node, watch), use)),
    );
    return { severity: worstOf(nodes.flatMap(({ findings }) => findings.map(({ severity }) => severity))), nodes };
  });
}

function examine(node: string, facts: Facts, use: Use | undefined): NodeDiagnosis {
  const { valkey_version: valkey, redis_version: redis, used_memory: used, maxmemory } = facts.info;
  const observations = CHECKS.flatMap((check) => check(facts) ?? []);
  return {
    node,
    server: `${valkey ? 'Valkey' : 'Redis'} ${escapeKey(valkey ?? redis ?? '')}`,
    usedBytes: Number(used),
    maxBytes: Number(maxmemory) || null,
    findings: observations.flatMap((observation) => weigh(observation, use) ?? []),
  };
}
