import { systemClock } from '../support/clock.js'
import type { Awaitable } from '../support/deferred.js'
import { ignore } from '../support/errors.js'
import { aCount, aFunction, aLifetime, checkOptions, required, type Rules } from '../support/options.js'
import { KeyShape } from './key-shape.js'
import { DEFAULT_LOAD_TIMEOUT, DEFAULT_MAX_ENTRIES, Memory } from './memory.js'
import { EVERYTHING, selectorFor } from './selector.js'

export interface CacheMapOptions {
  /** How long a value may be reused. Zero or less turns the cache off. */
  ttl: number
  /** While this is false, the map neither answers nor stores. Wire it as `() => bus.live`. */
  live?: () => boolean
  /** Default 50,000. Past it, the least recently used entry goes. */
  maxEntries?: number
  /** The clock for expiry, in epoch milliseconds. */
  now?: () => number
}

const RULES: Rules<CacheMapOptions> = { ttl: required(aLifetime), live: aFunction, maxEntries: aCount, now: aFunction }

const STRING_KEYS = new KeyShape()

/** Values under string keys, until they expire or are forgotten. It knows nothing of other processes. */
export class CacheMap<Value> {
  readonly #memory: Memory<Value>

  constructor(options: CacheMapOptions) {
    checkOptions('CacheMap', options, RULES)
    const { ttl, live = (): boolean => true, maxEntries = DEFAULT_MAX_ENTRIES, now = systemClock.wall } = options
    const feed = {
      clock: systemClock,
      whenLive: () => undefined,
      get live() {
        return live()
      },
    }
    this.#memory = new Memory({
      shape: STRING_KEYS,
      feed,
      ttl,
      negativeTtl: 0,
      maxEntries,
      loadTimeout: DEFAULT_LOAD_TIMEOUT,
      coalesce: false,
      now,
      onUncacheable: ignore,
    })
  }

  /** Entries held, expired ones included. */
  get size(): number {
    return this.#memory.store.size
  }

  /** Answers from memory, or calls `read` and keeps a read-only copy of its answer. */
  async load(key: string, read: () => Awaitable<Value>): Promise<Value> {
    const parts = STRING_KEYS.partsOf(key)
    return (this.#memory.hit(parts) ?? (await this.#memory.load(parts, () => read())).entry).value
  }

  /** Drops a key in any spelling. A load of it that is running will not be kept. */
  forget(key: string): void {
    for (const match of STRING_KEYS.checkMatches([key])) this.#memory.withdraw(selectorFor(STRING_KEYS, match))
  }

  clear(): void {
    this.#memory.withdraw(EVERYTHING)
  }
}
