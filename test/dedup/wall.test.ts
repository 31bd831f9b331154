import { describe, expect, it, jest } from '@jest/globals';
import { Cachewall } from '../../src/index.js';

describe('ledgers on a wall', () => {
  it('are refused inside a transaction, so that a rollback cannot leave lost work recorded as done', async () => {
    const wall = new Cachewall();
    const [orders, events, work] = [
      wall.once('orders'),
      wall.dedup('events', { window: '1m' }),
      jest.fn(() => 'placed'),
    ];
    for (const call of [() => orders.run(1, work), () => events.claim(1), () => events.claimMany([1])]) {
      await expect(wall.transaction<unknown>(call)).rejects.toThrow('inside a transaction');
    }
    expect(work).not.toHaveBeenCalled();
    expect(await events.claim(1)).toBe(true);

    await expect(orders.run(1, () => wall.transaction(() => Promise.reject(new Error('rolled back'))))).rejects.toThrow(
      'rolled',
    );
    expect(await orders.run(1, () => wall.transaction(work))).toBe('placed');
  });

  it('keep their records through a rollback when the work is declared to outlive it', async () => {
    const wall = new Cachewall();
    const charges = wall.once('charges', { outlivesRollback: true });
    const rolledBack = wall.transaction(async () => {
      await charges.run(1, () => 'charged');
      throw new Error('rolled back');
    });
    await expect(rolledBack).rejects.toThrow('rolled back');
    expect(await charges.run(1, () => 'charged twice')).toBe('charged');
  });

  it('are found again by name', () => {
    const wall = new Cachewall();
    expect(wall.once('orders', { window: '1h' })).toBe(wall.once('orders'));
  });
});
