import { STATUS_CODES } from 'node:http';
import { type ArgumentsHost, Catch, type ExceptionFilter, HttpException } from '@nestjs/common';
import { BaseExceptionFilter, type HttpAdapterHost } from '@nestjs/core';
import { throwError } from 'rxjs';
import type { Cachewall } from '../cachewall.js';
import { CachewallError, type ErrorCode } from '../common/errors.js';

/** A `CachewallError` as Nest knows errors. `cause` is the original, whose message clients see only below 500. */
export class CachewallException extends HttpException {
  readonly code: ErrorCode;

  constructor(error: CachewallError) {
    const { status, code } = error;
    const message = status < 500 ? error.message : STATUS_CODES[status];
    super({ statusCode: status, message, ...(status !== 500 && { code }) }, status, { cause: error });
    this.code = code;
  }
}

/** Other errors are left as they are. */
export function toHttpException(error: unknown, wall: Cachewall): unknown {
  if (!(error instanceof CachewallError)) return error;
  // Nest logs no HttpException, and the reply hides the reason.
  if (error.status >= 500) wall.report(error);
  return new CachewallException(error);
}

/** Answers for errors from direct calls of a wall or cache, when no filter of the application does. */
@Catch(CachewallError)
export class CachewallErrorFilter implements ExceptionFilter {
  readonly #wall: Cachewall;
  readonly #adapters: HttpAdapterHost;

  constructor(wall: Cachewall, adapters: HttpAdapterHost) {
    this.#wall = wall;
    this.#adapters = adapters;
  }

  catch(error: CachewallError, host: ArgumentsHost): unknown {
    const exception = toHttpException(error, this.#wall) as CachewallException;
    if (host.getType() === 'http') return new BaseExceptionFilter(this.#adapters.httpAdapter).catch(exception, host);
    if (host.getType() === 'rpc') return throwError(() => ({ status: 'error', message: exception.message }));
    throw exception;
  }
}
