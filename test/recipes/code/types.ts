import type { Cachewall } from 'cachewall';

export interface Shop {
  productNames(category: string): Promise<string[]>;
  interests(customerId: string): Promise<string[]>;
  sales(month: string): Promise<{ member: string; score: number }[]>;
  profile(customerId: string): Promise<{ name: string; address: string }>;
}

export function declareReads(wall: Cachewall, db: Shop) {
  const catalogue = wall.list('catalogue', { load: (category: string) => db.productNames(category) });
  const interests = wall.set('interests', { load: (id: string) => db.interests(id) });
  const sales = wall.ranking('sales', { load: (month: string) => db.sales(month) });
  const profiles = wall.record('profiles', { load: (id: string) => db.profile(id), ttl: '30m', sliding: true });

  return {
    firstPage: (category: string) => catalogue.page(category, { offset: 0, limit: 20 }),
    inCommon: (a: string, b: string) => interests.intersect(a, b),
    bestSellers: (month: string) => sales.top(month, 10),
    greeting: (id: string) => profiles.fields(id, 'name'),
  };
}
