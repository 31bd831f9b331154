import { Controller, Get } from '@nestjs/common';
import { Cachewall, type WallStats } from 'cachewall';
import { Database } from '../database/database.js';

@Controller('stats')
export class StatsController {
  constructor(
    private readonly wall: Cachewall,
    private readonly database: Database,
  ) {}

  @Get()
  stats(): { databaseQueries: number; cache: WallStats } {
    return { databaseQueries: this.database.queries, cache: this.wall.stats() };
  }
}
