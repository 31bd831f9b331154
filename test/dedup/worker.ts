import { gate } from '../support/wait.js';
import { serve } from '../support/worker.js';
import { createInstance } from './instance.js';

serve(async ({ redis, prefix, once }, emit) => {
  const instance = createInstance({ redis, prefix });
  const events = instance.dedup('events', { window: '1h' });
  const orders = instance.once('orders', once);
  const finish = gate();
  await instance.ready();
  return {
    claimAll: (ids: number[]) => Promise.all(ids.map((id) => events.claim(id >> 2, id & 3))),
    async orderAll(ids: number[]) {
      const ran: number[] = [];
      const place = async (id: number) => (ran.push(id), `${id} by ${process.pid}`);
      return { results: await Promise.all(ids.map((id) => orders.run(id, () => place(id)))), ran };
    },
    async hold(key: string) {
      let aborted = false;
      const result = await orders.run(key, async ({ signal }) => {
        signal.onabort = () => (aborted = true);
        emit('running');
        await finish.promise;
        return 'from the worker';
      });
      return { result, aborted, errors: instance.errors.map((error) => error.code) };
    },
    finish: () => finish.open(),
  };
});
