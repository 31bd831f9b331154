import type { AddressInfo } from 'node:net';
import { app, wall } from './readme-express.js';

app.get('/stats', (_req, res) => void res.json(wall.stats()));

void wall.ready().then(() => {
  const server = app.listen(0, '127.0.0.1', () => {
    console.log(`listening on http://127.0.0.1:${(server.address() as AddressInfo).port}`);
  });
  process.stdin.resume().on('end', () => server.close(() => void wall.close()));
});
