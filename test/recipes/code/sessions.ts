import { Cachewall } from 'cachewall';
import { cacheResponse } from 'cachewall/express';
import { RedisStore } from 'connect-redis';
import express from 'express';
import session from 'express-session';
import { createClient } from 'redis';

declare module 'express-session' {
  interface SessionData {
    userId: string;
  }
}

export interface Users {
  /** The user's id, if the credentials are right. */
  verify(credentials: unknown): Promise<string | undefined>;
  profile(id: string): Promise<object>;
}

export async function createApp(url: string, secret: string, users: Users) {
  const wall = new Cachewall({ redis: url, prefix: 'shop' });
  const client = await createClient({ url }).on('error', console.error).connect();
  const app = express();

  app.use(
    session({
      store: new RedisStore({ client, prefix: 'sessions:' }),
      secret,
      resave: false,
      saveUninitialized: false,
      cookie: { maxAge: 8 * 3600 * 1000, sameSite: 'lax', secure: 'auto' },
    }),
  );

  app.post('/login', express.json(), async (req, res, next) => {
    const userId = await users.verify(req.body);
    if (!userId) return void res.sendStatus(401);
    // A new session id, so that one planted before the login is worth nothing.
    req.session.regenerate((error) => {
      if (error) return next(error);
      req.session.userId = userId;
      res.sendStatus(204);
    });
  });

  app.get(
    '/me',
    (req, res, next) => (req.session.userId ? next() : void res.sendStatus(401)),
    cacheResponse(wall, { ttl: '10s', scope: (req: express.Request) => req.session.userId }),
    async (req, res) => void res.json(await users.profile(req.session.userId!)),
  );

  return { app, close: () => Promise.all([wall.close(), client.close()]) };
}
