import { type DynamicModule, Module } from '@nestjs/common';
import { Database } from './database.js';
import { embeddedDriver, postgresDriver } from './drivers.js';
import { setUp } from './schema.js';

@Module({})
export class DatabaseModule {
  static register(url: string | undefined): DynamicModule {
    const useFactory = async (): Promise<Database> => {
      const database = new Database(url ? postgresDriver(url) : await embeddedDriver());
      await database.transaction(setUp);
      return database;
    };
    return {
      module: DatabaseModule,
      global: true,
      providers: [{ provide: Database, useFactory }],
      exports: [Database],
    };
  }
}
