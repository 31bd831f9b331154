import type { Coherence } from '../coherence/coherence.js';
import { withoutTenant } from '../common/keys.js';
import { hashId } from './geometry.js';
import { Mirror, type MirrorBudget } from './mirror.js';
import { RecentAdds } from './recent-adds.js';
import type { FilterStore, Layout } from './store.js';

/** Answers whether an id may exist. Whatever is in doubt (unbuilt, damaged, out of touch) is a "maybe". */
export class BloomFilter {
  readonly recent = new RecentAdds();
  /** Counts the times that what this instance knew of the filter was voided. */
  changes = 0;
  readonly #store: FilterStore;
  readonly #coherence: Coherence;
  readonly #budget: MirrorBudget;
  #mirror: Mirror | undefined;

  constructor(cache: string, store: FilterStore, coherence: Coherence, budget: MirrorBudget) {
    this.#store = store;
    this.#coherence = coherence;
    this.#budget = budget;
    const forget = (): void => this.#forget();
    coherence.history.listen(
      { onIdAdmitted: (id) => this.#admit(id), onFilterChanged: forget, onReset: forget },
      cache,
    );
  }

  get isMirrored(): boolean {
    return this.#mirror !== undefined;
  }

  /** From the mirror alone. Like any memory, call it only while `coherence.trustedUntil` holds. */
  rejects(id: string): boolean {
    return this.#mirror !== undefined && !this.#mirror.has(hashId(withoutTenant(id))) && this.#coherence.inTouch;
  }

  /** Asks the store. Gives a test to apply at the moment of use, which still counts ids admitted meanwhile. */
  async lookUp(ids: readonly string[]): Promise<(index: number) => boolean> {
    const [changes, adds] = [this.changes, this.recent.count];
    const hashes = ids.map((id) => hashId(withoutTenant(id)));
    const answers = this.#coherence.inTouch
      ? await this.#store.mightHave(hashes, String(this.#coherence.position.epoch)).catch(() => [])
      : [];
    return (index) =>
      answers[index] !== false ||
      changes !== this.changes ||
      (this.recent.since(adds)?.some((added) => added[1] === hashes[index]![1]) ?? true);
  }

  /** Copies the stored filter into memory if it fits. Gives the layout that it found. */
  async sync(): Promise<Layout | undefined> {
    const [changes, adds] = [this.changes, this.recent.count];
    const layout = await this.#store.readLayout();
    const isWhole = layout?.base?.epoch === String(this.#coherence.position.epoch);
    if (isWhole && this.#mirror?.baseId === layout.base?.id) return layout;
    this.#replaceMirror(undefined);
    const mirror = isWhole ? Mirror.reserve(layout, this.#budget) : undefined;
    if (!mirror) return layout;

    const downloaded = await mirror.download(this.#store).catch(() => false);
    const addedMeanwhile = this.recent.since(adds);
    if (downloaded && addedMeanwhile && changes === this.changes) {
      for (const hash of addedMeanwhile) mirror.add(hash);
      this.#replaceMirror(mirror);
    } else {
      mirror.release();
    }
    return layout;
  }

  #admit(id: string): void {
    const hash = hashId(withoutTenant(id));
    this.recent.push(hash);
    this.#mirror?.add(hash);
  }

  #forget(): void {
    this.changes++;
    this.#replaceMirror(undefined);
  }

  #replaceMirror(mirror: Mirror | undefined): void {
    this.#mirror?.release();
    this.#mirror = mirror;
  }
}
