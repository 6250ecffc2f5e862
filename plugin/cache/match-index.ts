import type { Folded } from './fold.js'
import { type Matchable, type Selector, valuesAt } from './selector.js'

/** The items under each value of one part or tag. */
class Dimension<Item> {
  // Most accounts have one entry, and a Set for each would outweigh it.
  readonly #buckets = new Map<Folded, Item | Set<Item>>()
  readonly #underEveryValue = new Set<Item>()

  add(item: Item, values: readonly Folded[] | undefined): void {
    if (!values) this.#underEveryValue.add(item)
    for (const value of values ?? []) {
      const bucket = this.#buckets.get(value)
      if (bucket instanceof Set) bucket.add(item)
      else this.#buckets.set(value, bucket === undefined ? item : new Set([bucket, item]))
    }
  }

  delete(item: Item, values: readonly Folded[] | undefined): void {
    if (!values) this.#underEveryValue.delete(item)
    for (const value of values ?? []) {
      const bucket = this.#buckets.get(value)
      const emptied = bucket instanceof Set ? bucket.delete(item) && bucket.size === 0 : bucket === item
      if (emptied) this.#buckets.delete(value)
    }
  }

  count(value: Folded): number {
    const bucket = this.#buckets.get(value)
    return this.#underEveryValue.size + (bucket instanceof Set ? bucket.size : bucket === undefined ? 0 : 1)
  }

  has(item: Item, value: Folded): boolean {
    const bucket = this.#buckets.get(value)
    return bucket === item || (bucket instanceof Set && bucket.has(item)) || this.#underEveryValue.has(item)
  }

  list(value: Folded): Item[] {
    const bucket = this.#buckets.get(value)
    return [...(bucket instanceof Set ? bucket : bucket === undefined ? [] : [bucket]), ...this.#underEveryValue]
  }
}

/** Finds what a selector withdraws by walking only its rarest value's items. */
export class MatchIndex<Item extends Matchable> {
  readonly #dimensions: Dimension<Item>[]

  constructor(dimensionCount: number) {
    this.#dimensions = Array.from({ length: dimensionCount }, () => new Dimension())
  }

  add(item: Item): void {
    this.#dimensions.forEach((dimension, at) => dimension.add(item, valuesAt(item, at)))
  }

  delete(item: Item): void {
    this.#dimensions.forEach((dimension, at) => dimension.delete(item, valuesAt(item, at)))
  }

  /** The selector must have at least one condition. */
  select(selector: Selector): Item[] {
    const conditions = selector.map(({ dimension, value }) => ({ items: this.#dimensions[dimension]!, value }))
    const rarest = conditions.reduce((a, b) => (b.items.count(b.value) < a.items.count(a.value) ? b : a))
    return rarest.items
      .list(rarest.value)
      .filter((item) => conditions.every(({ items, value }) => items.has(item, value)))
  }
}
