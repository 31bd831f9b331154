import type { IncomingMessage } from 'node:http';

declare global {
  // eslint-disable-next-line @typescript-eslint/no-namespace -- where applications and Passport declare `req.user`
  namespace Express {
    // eslint-disable-next-line @typescript-eslint/no-empty-object-type -- merged with the application's declarations
    interface Request {}
  }
}

/** The request in Express 4 and 5, with whatever the application declares on `Express.Request`. */
export interface ExpressRequest extends IncomingMessage, Express.Request {
  method: string;
  url: string;
  originalUrl: string;
  baseUrl: string;
  readonly path: string;
  readonly hostname: string;
  readonly protocol: string;
  readonly ip: string | undefined;
  params: Record<string, string>;
  query: Record<string, unknown>;
  /* eslint-disable @typescript-eslint/no-explicit-any -- as Express's own types have them */
  body: any;
  cookies: Record<string, any>;
  signedCookies: Record<string, any>;
  /* eslint-enable @typescript-eslint/no-explicit-any */
  get(name: string): string | undefined;
  header(name: string): string | undefined;
}
