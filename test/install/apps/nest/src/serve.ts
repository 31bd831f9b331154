import type { INestApplication } from '@nestjs/common';
import { Cachewall } from 'cachewall';

export async function serve(app: INestApplication) {
  await app.listen(0, '127.0.0.1');
  await app.get(Cachewall).ready();
  console.log(`listening on ${await app.getUrl()}`);
  process.stdin.resume().on('end', () => void app.close());
}
