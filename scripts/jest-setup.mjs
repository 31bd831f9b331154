import { findRedis } from './find-redis.mjs';

// Fetches Redis at most once, before the test processes start. They inherit the variable.
export default function setUp() {
  process.env.REDIS_SERVER = findRedis();
}
