import type { IncomingMessage } from 'node:http';
import { type CanActivate, type ExecutionContext, ForbiddenException, Injectable } from '@nestjs/common';

const LOOPBACK_HOST = /^(127\.0\.0\.1|localhost)(:\d+)?$/;

/** Keeps other sites' pages out. Browsers send Origin with every POST, and Host gives away a name rebound to loopback. */
@Injectable()
export class OwnPageGuard implements CanActivate {
  canActivate(context: ExecutionContext): boolean {
    const { host = '', origin } = context.switchToHttp().getRequest<IncomingMessage>().headers;
    if (LOOPBACK_HOST.test(host) && origin === `http://${host}`) return true;
    throw new ForbiddenException('Only the demo page, opened at 127.0.0.1 or localhost, may start a flood');
  }
}
