import { afterEach, describe, expect, it } from '@jest/globals';
import { Dice } from '../soak/dice.js';
import { range } from '../support/range.js';
import { LOOPBACK, started } from '../support/server-process.js';
import { uniquePrefix } from '../support/wait.js';
import { useWalls } from '../support/walls.js';
import { startWorker, type Worker } from '../support/worker.js';
import { PgBouncer } from './pgbouncer.js';
import { QUERIES, TABLES } from './shop.js';
import { usePostgres } from './support.js';

// POSTGRES_SEED and POSTGRES_ROUNDS search further.
const seed = process.env.POSTGRES_SEED ?? '1';
const rounds = Number(process.env.POSTGRES_ROUNDS ?? 60);
const [USERS, TEAMS] = [12, 3];

const READS = [
  ...range(USERS).flatMap((id) => [
    ['users', id],
    ['usersByEmail', `${id}@x`],
    ['postsByAuthor', id],
    ['pages', id],
  ]),
  ...range(TEAMS).map((id) => ['members', id]),
  ...[0, 3].map((score) => ['counts', score]),
] as [string, string | number][];

function randomWrite(dice: Dice): string {
  const [user, other, team] = [dice.below(USERS), dice.below(USERS), dice.below(TEAMS)];
  if (dice.below(60) === 0) return dice.pick(['TRUNCATE posts', 'TRUNCATE users CASCADE']);
  if (dice.below(25) === 0) {
    return dice.pick([
      `INSERT INTO posts (author_id, title) SELECT id, 'bulk' FROM users, generate_series(1, 30) WHERE id = ${user}`,
      `INSERT INTO users (id) SELECT generate_series(${user}, 70) ON CONFLICT DO NOTHING`,
      `DELETE FROM users WHERE id >= ${USERS}`,
    ]);
  }
  return dice.pick([
    `INSERT INTO teams VALUES (${team})`,
    `DELETE FROM teams WHERE id = ${team}`,
    `INSERT INTO users VALUES (${user}, '${other}@x')`,
    `INSERT INTO users VALUES (${user}, '${user}@x') ON CONFLICT (id) DO UPDATE SET score = users.score + 1`,
    `UPDATE users SET email = '${other}@x' WHERE id = ${user}`,
    `UPDATE users SET id = ${other} WHERE id = ${user}`,
    `UPDATE users SET team_id = ${team} WHERE id BETWEEN ${user} AND ${user + 2}`,
    `DELETE FROM users WHERE id = ${user}`,
    `INSERT INTO posts (author_id, title) VALUES (${user}, 'post ${dice.below(1000)}')`,
    `UPDATE posts SET author_id = ${other} WHERE author_id = ${user}`,
  ]);
}

describe('random writes from several connections, while instances are killed', () => {
  const postgres = usePostgres();
  const walls = useWalls('redis');
  const running: { stop(): Promise<void> }[] = [];
  afterEach(() => Promise.all(running.splice(0).map((each) => each.stop())));

  it.each(['directly', 'through PgBouncer'])(
    "leave every cached read equal to the database's answer after a flush, %s",
    async (way) => {
      const dice = new Dice(`${seed} ${way}`);
      const database = await postgres.create(TABLES);
      const bouncer = way === 'directly' ? undefined : await started(new PgBouncer(postgres.server.port));
      if (bouncer) running.push(bouncer);
      const url = database.url.replace(
        `${LOOPBACK}:${postgres.server.port}`,
        `${LOOPBACK}:${(bouncer ?? postgres.server).port}`,
      );
      const config = { redis: walls.redis.url, prefix: uniquePrefix(), url };
      const start = async () => {
        const worker = await startWorker(new URL('instance.worker.ts', import.meta.url), config);
        running.push(worker);
        return worker;
      };
      const instances: Worker[] = await Promise.all([start(), start()]);
      const writers = await Promise.all(
        range(3).map(async () => ({ session: await postgres.session(database.url), isOpen: false })),
      );
      // Transactions stay open from round to round, so one that met another's lock would wait for ever.
      for (const { session } of writers) await session.query("SET lock_timeout = '5ms'");

      async function write(writer: (typeof writers)[number]) {
        const run = (text: string) => writer.session.query(text);
        if (dice.below(4) === 0) {
          await run(writer.isOpen ? dice.pick(['COMMIT', 'COMMIT', 'ROLLBACK']) : 'BEGIN');
          writer.isOpen = !writer.isOpen;
        }
        const statement = randomWrite(dice);
        // An open TRUNCATE would block the readers.
        if (writer.isOpen && statement.startsWith('TRUNCATE')) return;
        if (writer.isOpen) await run('SAVEPOINT step');
        const isDone = await run(statement).then(
          () => true,
          // A broken constraint, or a lock.
          (error) => (/^(23|55P03|40P01)/.test(error.code) ? false : Promise.reject(error)),
        );
        if (writer.isOpen && (!isDone || dice.below(5) === 0)) await run('ROLLBACK TO step');
      }
      const answerOf = async (cache: string, key: string | number): Promise<unknown> =>
        cache === 'pages'
          ? [await answerOf('users', key), await answerOf('postsByAuthor', key)]
          : ((await database.query(QUERIES[cache]!, [key]))[0]?.value ?? null);

      let [hits, changes] = [0, 0];
      const retire = async (instance: Worker) => {
        const { errors, stats } = await instance.call('report');
        expect(errors).toEqual([]);
        for (const cache of Object.values<any>(stats.caches)) hits += cache.localHits + cache.redisHits;
        changes += stats.postgres.changes;
      };
      for (let round = 1; round <= rounds; round++) {
        const victim = round % 25 === 0 ? dice.below(2) : undefined;
        // Loads race the writes and their evictions.
        const reading = instances.map((instance) => instance.call('read', READS).catch(() => 'it was killed'));
        for (let step = dice.below(8); step >= 0; step--) await write(dice.pick(writers));
        if (victim !== undefined) {
          await retire(instances[victim]!);
          instances[victim]!.call('flush').catch(() => 'it was killed');
          await instances[victim]!.kill();
          await write(dice.pick(writers));
          instances[victim] = await start();
        }
        expect(await dice.pick(instances).call('flush')).toBe(true);
        const expected = await Promise.all(READS.map(async ([cache, key]) => [cache, key, await answerOf(cache, key)]));
        for (const instance of instances) {
          const values = await instance.call<unknown[]>('read', READS);
          const cached = JSON.parse(JSON.stringify(READS.map((read, at) => [...read, values[at]])));
          expect({ round, reads: cached }).toEqual({ round, reads: expected });
        }
        await Promise.all(reading);
      }
      for (const instance of instances) await retire(instance);
      // Else a cache that stored nothing, or cleared itself each time, would pass.
      expect(hits).toBeGreaterThan(2 * rounds * READS.length);
      expect(changes).toBeGreaterThan(rounds / 4);
    },
    120_000 + rounds * 1000,
  );
});
