import { Cachewall } from 'cachewall';
import { createApp } from './app.js';

const wall = new Cachewall({ redis: process.env.REDIS_URL, prefix: 'example' });
await wall.ready();

const port = Number(process.env.PORT ?? 3000);
const server = createApp(wall).listen(port, '127.0.0.1', (error) => {
  if (error) throw error;
  console.log(`Listening on http://127.0.0.1:${port}`);
});
for (const signal of ['SIGINT', 'SIGTERM']) process.once(signal, () => server.close(() => void wall.close()));
