import type { Parts } from '../cache/key-shape.js'
import type { Load } from '../cache/load.js'
import type { Clock } from '../support/clock.js'
import { codeOf } from '../support/errors.js'

export const LARGEST_BATCH = 250

/** A loader's mistake, a system error, or Postgres unreachable or overloaded. Smaller batches would only add to that. */
const NO_KEYS_FAULT = /^(GRANT_CACHE_BAD_LOADER$|E[A-Z]+$|08|53|57)/

export interface Wanted {
  readonly parts: Parts
  readonly load: Load
}

interface Waiting extends Wanted {
  readonly resolve: (value: unknown) => void
  readonly reject: (error: unknown) => void
}

type LoadBatch = (batch: readonly Wanted[]) => Promise<readonly unknown[]>

/** Gathers the misses of one turn of the event loop into calls of `loadMany`. */
export class Batcher {
  readonly #clock: Clock
  readonly #loadBatch: LoadBatch
  #waiting: Waiting[] = []

  constructor(clock: Clock, loadBatch: LoadBatch) {
    this.#clock = clock
    this.#loadBatch = loadBatch
  }

  add(parts: Parts, load: Load): Promise<unknown> {
    return new Promise((resolve, reject) => {
      if (this.#waiting.push({ parts, load, resolve, reject }) === 1) this.#clock.nextTurn(() => this.#flush())
    })
  }

  #flush(): void {
    const waiting = this.#waiting
    this.#waiting = []
    for (let at = 0; at < waiting.length; at += LARGEST_BATCH) void this.#run(waiting.slice(at, at + LARGEST_BATCH))
  }

  async #run(waiting: Waiting[]): Promise<void> {
    const batch = waiting.filter(({ load }) => !load.abandoned)
    if (batch.length === 0) return
    try {
      const values = await this.#loadBatch(batch)
      batch.forEach(({ resolve }, at) => resolve(values[at]))
    } catch (error) {
      if (batch.length === 1 || NO_KEYS_FAULT.test(codeOf(error) ?? ''))
        return batch.forEach(({ reject }) => reject(error))
      // One stranger's malformed id must not fail everybody's lookup.
      for (const { load } of batch) load.forgetWhatWasSaid()
      const half = batch.length >> 1
      await Promise.all([this.#run(batch.slice(0, half)), this.#run(batch.slice(half))])
    }
  }
}
