import { PGlite } from '@electric-sql/pglite';
import { Logger } from '@nestjs/common';
import pg from 'pg';

export interface Connection {
  query(text: string, values: unknown[]): Promise<{ rows: unknown[] }>;
}

export interface Driver extends Connection {
  transaction<R>(work: (connection: Connection) => Promise<R>): Promise<R>;
  close(): Promise<void>;
}

export function embeddedDriver(): Promise<Driver> {
  return PGlite.create();
}

export function postgresDriver(url: string): Driver {
  const pool = new pg.Pool({ connectionString: url, connectionTimeoutMillis: 5000 });
  // A connection that breaks also raises an event, which would end the process if nothing listened.
  const log = (error: Error): void => Logger.error(error.message, 'PostgreSQL');
  pool.on('error', log).on('connect', (client) => client.on('error', log));
  return {
    query: (text, values) => pool.query(text, values),
    close: () => pool.end(),
    async transaction(work) {
      const client = await pool.connect();
      try {
        await client.query('BEGIN');
        const result = await work(client);
        await client.query('COMMIT');
        return result;
      } catch (error) {
        await client.query('ROLLBACK').catch(log);
        throw error;
      } finally {
        client.release();
      }
    },
  };
}
