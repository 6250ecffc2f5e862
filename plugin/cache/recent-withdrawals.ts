import { type Matchable, type Selector, selects } from './selector.js'

const CAPACITY = 2048

/** The latest withdrawals. A load's tags are known only when it ends, so it is checked against them then. */
export class RecentWithdrawals {
  readonly #ring: Selector[] = []
  #count = 0

  /** Take this before reading the database. */
  get mark(): number {
    return this.#count
  }

  record(selector: Selector): void {
    this.#ring[this.#count++ % CAPACITY] = selector
  }

  /** What the record no longer holds counts as having touched everything. */
  touched(item: Matchable, since: number): boolean {
    if (since === this.#count) return false
    if (this.#count - since > CAPACITY) return true
    const selected = selects(item)
    for (let at = since; at < this.#count; at++) if (selected(this.#ring[at % CAPACITY]!)) return true
    return false
  }
}
