# Redis and PostgreSQL for the sample app, reachable from this machine only. Data lasts until `docker compose down -v`.
#
#   docker compose up -d --wait
#   REDIS_URL=redis://127.0.0.1:6379 DATABASE_URL=postgres://shop:shop@127.0.0.1:5432/shop npm start
name: cachewall

services:
  redis:
    image: redis:8-alpine
    # The sample app keeps dedup records here, and those must never be evicted.
    command: redis-server --appendonly yes --maxmemory 256mb --maxmemory-policy noeviction
    ports: ['127.0.0.1:${REDIS_PORT:-6379}:6379']
    volumes: ['redis:/data']
    healthcheck:
      test: [CMD, redis-cli, ping]
      interval: 2s
      retries: 15

  postgres:
    image: postgres:17-alpine
    environment:
      POSTGRES_USER: shop
      POSTGRES_PASSWORD: shop
      POSTGRES_DB: shop
    ports: ['127.0.0.1:${POSTGRES_PORT:-5432}:5432']
    volumes: ['postgres:/var/lib/postgresql/data']
    healthcheck:
      # Over TCP, because the temporary server of a first start answers only on the Unix socket.
      test: [CMD, pg_isready, -h, 127.0.0.1, -U, shop]
      interval: 2s
      retries: 15

volumes:
  redis:
  postgres:
