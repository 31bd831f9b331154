export * as core from 'cachewall';
export * as express from 'cachewall/express';
export * as ops from 'cachewall/ops';
