import assert from 'node:assert';
import type { Loop, Scenario } from '../harness/scenario.js';
import { keysUpTo, lineUp, REDIS_PEERS, warmed } from '../subjects/index.js';
import type { PeerName } from '../subjects/peers.js';
import type { Setting } from '../subjects/subject.js';
import { otherShapes, product, type Shape, shapes, type Value } from '../values.js';

const BATCH = 100;
const BATCH_PEERS: PeerName[] = ['cache-manager', 'cacheable', 'layered-loader'];
const FASTEST_REDIS_PEERS: PeerName[] = ['cache-manager', 'layered-loader'];

type Hits = Partial<Scenario> &
  Pick<Setting, 'tier' | 'tagged'> & { peers: PeerName[]; shape?: Shape; keyCount?: number };

/** Callers walk through the keys, so that no two ask for the same one at once. */
function hits(
  name: string,
  { peers, tier, tagged, shape = product, keyCount = 1000, callers = 1, ...rest }: Hits,
): Scenario {
  const contenders = lineUp(peers, { tier, tagged, callers }, async (open): Promise<Loop> => {
    const keys = keysUpTo(keyCount);
    const { read, finish } = await warmed(open, keys, shape);
    return {
      call: (turn) => read(keys[turn % keyCount]!),
      isRight: ({ id }: Value, turn) => id === turn % keyCount,
      finish,
    };
  });
  return { name, callers, inMemory: tier !== 'redis' && shape === product, contenders, ...rest };
}

function batchHits(name: string, peers: PeerName[], rest: Partial<Scenario>): Scenario {
  const contenders = lineUp(peers, { tier: 'redis' }, async (open) => {
    const keys = keysUpTo(10 * BATCH);
    const { readMany, finish } = await warmed(open, keys, product);
    const from = (turn: number): number => (turn % 10) * BATCH;
    return {
      call: (turn) => readMany!(keys.slice(from(turn), from(turn) + BATCH)),
      isRight: (values: Value[], turn) =>
        values.length === BATCH && values.every(({ id }, at) => id === from(turn) + at),
      finish,
    };
  });
  return { name, contenders, ...rest };
}

function fills(name: string, peers: PeerName[], callers: number, rest: Partial<Scenario> = {}): Scenario {
  const contenders = lineUp(peers, { tier: 'redis', callers }, async (open) => {
    const template = product(1);
    const { read } = await open({ load: (key) => ({ ...template, id: Number(key) }) });
    return { call: (turn) => read(String(turn)), isRight: ({ id }: Value, turn) => id === turn };
  });
  return { name, callers, contenders, ...rest };
}

const unknownIds: Scenario = {
  name: 'Unknown id: our filter, their cached null in Redis, 64 callers',
  callers: 64,
  targets: [{ atLeast: 10 }],
  contenders: lineUp(['cache-manager', 'cacheable', 'bentocache'], { tier: 'redis', callers: 64 }, async (open) => {
    let loads = 0;
    const { read } = await open({ knownIds: keysUpTo(100_000), load: () => (loads++, null) });
    const keys = keysUpTo(1000).map((key) => `90${key}000`);
    for (const key of keys) await read(key);
    const warmLoads = loads;
    return {
      call: (turn) => read(keys[turn % 1000]!),
      isRight: (value) => value === null,
      finish: () => assert.equal(loads, warmLoads),
    };
  }),
};

export const targetReads: Scenario[] = [
  hits('Memory hit, private copy', { tier: 'copying', peers: ['bentocache'], targets: [{ atLeast: 4 }] }),
  hits('Memory hit, immutable', {
    tier: 'sharing',
    peers: ['cache-manager wrap', 'cache-manager', 'layered-loader'],
    targets: [
      { against: ['cache-manager wrap'], atLeast: 5 },
      { against: ['cache-manager'] },
      { against: ['layered-loader'], atLeast: 1 },
    ],
  }),
  ...Object.entries(shapes).map(([size, shape]) =>
    hits(`Redis hit, ${size}, 64 callers`, {
      tier: 'redis',
      peers: REDIS_PEERS,
      shape,
      callers: 64,
      targets: [{ atLeast: 2 }],
    }),
  ),
  hits('Redis hit, 1 caller', { tier: 'redis', peers: REDIS_PEERS, targets: [{ atLeast: 1 }] }),
  hits('Tagged Redis hit, 64 callers', {
    tier: 'redis',
    peers: ['bentocache'],
    tagged: true,
    callers: 64,
    targets: [{ atLeast: 3 }],
  }),
  batchHits('100 keys from Redis', BATCH_PEERS, { targets: [{ atLeast: 2 }] }),
  fills('Miss and fill, 64 callers', REDIS_PEERS, 64, { targets: [{ against: ['bentocache'], atLeast: 1.2 }, {}] }),
  unknownIds,
];

export const otherReads: Scenario[] = [
  ...Object.entries(otherShapes).flatMap(([label, shape]) => {
    const [keyCount, callers] = label === '5 MB' ? [4, 2] : label === '500 KB' ? [32, 16] : [256, 64];
    return [
      hits(`Memory hit, ${label}`, {
        tier: 'copying',
        peers: ['bentocache'],
        shape,
        keyCount,
        inMemory: label === '100 B',
      }),
      hits(`Redis hit, ${label}, ${callers} callers`, {
        tier: 'redis',
        peers: FASTEST_REDIS_PEERS,
        shape,
        keyCount,
        callers,
      }),
    ];
  }),
  fills('Miss and fill, 1 caller', ['bentocache', ...FASTEST_REDIS_PEERS], 1),
  hits('Cluster: Redis hit, 64 callers', {
    tier: 'redis',
    peers: ['bentocache', 'layered-loader'],
    callers: 64,
    cluster: true,
  }),
  fills('Cluster: miss and fill, 64 callers', ['bentocache', 'layered-loader'], 64, { cluster: true }),
];
