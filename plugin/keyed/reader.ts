import { tracingChannel } from 'node:diagnostics_channel'
import type { KeyShape, Parts } from '../cache/key-shape.js'
import type { Read } from '../cache/load.js'
import { type Answer, DEFAULT_LOAD_TIMEOUT, DEFAULT_MAX_ENTRIES, Memory } from '../cache/memory.js'
import { type Entry, isNegative } from '../cache/store.js'
import { toQueryable } from '../database/handles.js'
import type { Queryable } from '../database/queryable.js'
import { currentTransaction } from '../database/scope.js'
import { GrantCacheError, show } from '../support/errors.js'
import { Timings } from '../support/timings.js'
import { type Attachment, UNSERVED } from './attachment.js'
import { type AnyKeyedOptions, DEFAULT_TTL, type LookupOptions } from './keyed-options.js'
import { type Loader, toolsFor } from './loader.js'

export type AnyLoader = Loader<unknown, string, string>

/** Even with every character escaped, and the longest topic and names, a key this short fits a notification. */
const SURELY_FITS = 900

const loadTrace = tracingChannel('grant-cache:load')

/** Takes a lookup to memory or past it. */
export class Reader {
  readonly memory: Memory<unknown>
  readonly attachment: Attachment
  readonly bypasses = { transaction: 0, off: 0, oversized: 0 }
  readonly loadTimes = new Timings()
  loadFailures = 0
  readonly #shape: KeyShape
  readonly #options: AnyKeyedOptions
  readonly #pool: object | undefined
  readonly #off: boolean

  constructor(shape: KeyShape, options: AnyKeyedOptions, attachment: Attachment) {
    const { ttl = DEFAULT_TTL, negativeTtl = 0, maxEntries = DEFAULT_MAX_ENTRIES, coalesce = false } = options
    const { feed, log } = attachment
    this.attachment = attachment
    this.#shape = shape
    this.#options = options
    this.#pool = attachment.bus?.pool
    this.#off = attachment === UNSERVED || ttl <= 0
    this.memory = new Memory({
      shape,
      feed,
      ttl,
      negativeTtl,
      maxEntries,
      coalesce,
      loadTimeout: options.loadTimeout ?? DEFAULT_LOAD_TIMEOUT,
      now: options.now ?? feed.clock.wall,
      onUncacheable: (parts, reason) => {
        this.bypasses.oversized++
        log.sparingly('uncacheable', 'warn', `The answer for ${show(shape.keyOf(parts))} is not cached: ${reason}.`)
      },
    })
  }

  /** The synchronous path: no promise and no query. */
  hit(parts: Parts): Entry<unknown> | undefined {
    if (this.#off || currentTransaction(this.#pool) !== undefined) return undefined
    return this.memory.hit(parts)
  }

  /** Everything that `hit` leaves. */
  lookUp(parts: Parts, loader?: AnyLoader, { tx, signal }: LookupOptions = {}): Promise<Answer<unknown>> {
    const transaction = tx ?? currentTransaction(this.#pool)?.handle
    const read = this.readWith(parts, loader, transaction && toQueryable(transaction))
    const bypass = transaction ? 'transaction' : this.#off ? 'off' : this.#canWithdraw(parts) ? undefined : 'oversized'
    if (!bypass) return this.memory.resolve(parts, read, signal)
    this.bypasses[bypass]++
    return this.memory.read(parts, read, { signal, asItIs: true })
  }

  /** What a caller receives. */
  valueOf({ value }: Entry<unknown>): unknown {
    const { clone } = this.#options
    return clone === undefined || this.attachment === UNSERVED || isNegative(value) ? value : clone(value)
  }

  /** A call of the loader, timed and traced. */
  readWith(parts: Parts, loader = this.#options.load, transaction?: Queryable): Read<unknown> {
    if (!loader)
      throw new GrantCacheError('GRANT_CACHE_BAD_LOADER', "No loader: set option 'load', or pass one to load().")
    const { feed, db } = this.attachment
    return async (load) => {
      const key = this.#shape.keyOf(parts) as Parameters<AnyLoader>[0]
      const call = async (): Promise<unknown> => await loader(key, toolsFor(load, transaction ?? db))
      const startedAt = feed.clock.monotonic()
      try {
        return await loadTrace.tracePromise(call, { topic: this.#options.topic, key })
      } catch (error) {
        this.loadFailures++
        throw error
      } finally {
        this.loadTimes.add(feed.clock.monotonic() - startedAt)
      }
    }
  }

  #canWithdraw(parts: Parts): boolean {
    const length = parts.reduce<number>((sum, part) => sum + String(part).length, 0)
    return length <= SURELY_FITS || (this.attachment.topic?.fits(this.#shape.keyOf(parts)) ?? true)
  }
}
