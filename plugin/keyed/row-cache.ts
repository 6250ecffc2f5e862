import type { RevocationBus } from '../bus/revocation-bus.js'
import type { DatabaseHandle } from '../database/queryable.js'
import { checkOptions, required, type Rules } from '../support/options.js'
import { Keyed } from './keyed.js'
import { aHandle, KEYED_RULES, type KeyedOptions, type LookupOptions } from './keyed-options.js'
import type { Loader } from './loader.js'
import type { CacheStats } from './stats.js'

export interface RowCacheOptions extends Pick<KeyedOptions<unknown>, 'bus' | 'ttl' | 'maxEntries'> {
  /** Usually the table's name. */
  topic: string
}

const { bus, topic, ttl, maxEntries } = KEYED_RULES
const RULES: Rules<RowCacheOptions> = { bus, topic: required(topic), ttl, maxEntries }

/** One table's rows by id. A writer always reads its own write, and nothing is held without a bus. */
export class RowCache<Row> {
  readonly #rows: Keyed<Row>

  constructor(options: RowCacheOptions) {
    checkOptions('RowCache', options, RULES)
    this.#rows = new Keyed<Row>(options)
  }

  get size(): number {
    return this.#rows.size
  }

  serve(bus: RevocationBus | undefined): void {
    this.#rows.serve(bus)
  }

  load(key: string, loader: Loader<Row>, options?: LookupOptions): Promise<Row> {
    return this.#rows.load(key, loader, options)
  }

  /** Publishes on the current transaction, on `tx` if it is another library's, or else on the pool. */
  async forget(key: string, options: { tx?: DatabaseHandle } = {}): Promise<void> {
    checkOptions('forget()', options, { tx: aHandle })
    await (options.tx ? this.#rows.forget(options.tx, key) : this.#rows.forgetOrDrop(key))
  }

  stats(): CacheStats {
    return this.#rows.stats()
  }
}
