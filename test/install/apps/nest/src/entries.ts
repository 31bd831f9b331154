export * as nest from 'cachewall/nest';
export * as otel from 'cachewall/otel';
