import type { Cachewall } from 'cachewall';
import { cacheResponse, dedupOnce } from 'cachewall/express';
import express, { type Express } from 'express';

export function createApp(wall: Cachewall): Express {
  // These stand in for a database.
  const stock = new Map([['tea', 10]]);
  const orders: { id: number; user: string | undefined; product: string }[] = [];

  const app = express();
  // A real service takes the user from a verified session or token, never from a bare header.
  const userOf = (req: { get(name: string): string | undefined }): string | undefined => req.get('x-user');

  app.get(
    '/products/:id',
    cacheResponse(wall, { ttl: '1m', scope: 'public', tags: (req) => [`product:${req.params.id}`] }),
    (req, res) => {
      const left = stock.get(req.params.id);
      if (left === undefined) res.status(404).json({ message: 'No such product' });
      else res.json({ id: req.params.id, left });
    },
  );

  app.get(
    '/orders',
    cacheResponse(wall, { ttl: '10s', scope: userOf, tags: (req) => [`orders:${userOf(req)}`] }),
    (req, res) => {
      res.json(orders.filter(({ user }) => user === userOf(req)));
    },
  );

  app.post('/orders', express.json(), dedupOnce(wall, { scope: userOf }), async (req, res) => {
    const product = String(req.body?.product);
    const left = stock.get(product);
    if (!left) return void res.status(409).json({ message: 'Out of stock' });
    stock.set(product, left - 1);
    const order = { id: orders.length + 1, user: userOf(req), product };
    orders.push(order);
    await wall.evictTags(`product:${product}`, `orders:${order.user}`);
    res.status(201).json(order);
  });

  return app;
}
