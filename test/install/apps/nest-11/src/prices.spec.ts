import { Test } from '@nestjs/testing';
import { Cachewall } from 'cachewall';
import { AppModule, PricesService } from './readme-nest';

it('caches and evicts in a testing module', async () => {
  const app = await (await Test.createTestingModule({ imports: [AppModule] }).compile()).init();
  try {
    const [wall, prices] = [app.get(Cachewall), app.get(PricesService)];
    await wall.ready();
    await prices.update('mate', 300);
    expect([await prices.find('mate'), await prices.find('mate')]).toEqual([300, 300]);
    await prices.update('mate', 320);
    expect(await prices.find('mate')).toBe(320);
    expect(wall.stats()).toMatchObject({ redis: 'connected', caches: { prices: { loads: 2 } } });
  } finally {
    await app.close();
  }
});

it('works on a plain instance', async () => {
  expect(await new PricesService().find('tea')).toBe(450);
});
