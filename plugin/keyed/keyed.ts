import type { RevocationBus } from '../bus/revocation-bus.js'
import { checkTopicName } from '../bus/topic.js'
import { type Key, KeyShape, type LooseMatch, type Match } from '../cache/key-shape.js'
import { EVERYTHING, type Selector, selectorFor } from '../cache/selector.js'
import type { DatabaseHandle } from '../database/queryable.js'
import { currentTransaction } from '../database/scope.js'
import { transactionOf } from '../database/transaction.js'
import { badOption, checkOptions } from '../support/options.js'
import { type Attachment, LOCAL, onBus, UNSERVED } from './attachment.js'
import {
  aBus,
  type AnyKeyedOptions,
  KEYED_RULES,
  type KeyedOptions,
  LOOKUP_RULES,
  type LookupOptions,
} from './keyed-options.js'
import type { Loader } from './loader.js'
import { type AnyLoader, Reader } from './reader.js'
import { type CacheStats, statsOf } from './stats.js'

/** One match, or a list of them: a hundred thousand would not fit in an argument list. */
export type Matches<Part extends string = never, Tag extends string = never> =
  Match<Part, Tag> | readonly Match<Part, Tag>[]

/** A cache and the topic that withdraws from it. With no bus it holds nothing, and every call still works. */
export class Keyed<Value, Part extends string = never, Tag extends string = never> {
  /** @internal */
  readonly shape: KeyShape
  /** @internal */
  reader: Reader
  readonly #options: AnyKeyedOptions

  constructor(options: KeyedOptions<Value, Part, Tag> = {}) {
    checkOptions('Keyed', options, KEYED_RULES)
    if (options.topic !== undefined) checkTopicName(options.topic)
    this.#options = { ...options } as AnyKeyedOptions
    this.shape = new KeyShape(options.key, options.tags)
    this.reader = new Reader(this.shape, this.#options, UNSERVED)
    this.serve(options.bus)
  }

  /** Entries held, expired ones included. */
  get size(): number {
    return this.reader.memory.store.size
  }

  /** Answers from memory, or from the loader. */
  load(key: Key<Part>, options?: LookupOptions): Promise<Value>
  load(key: Key<Part>, loader: Loader<Value, Part, Tag> | undefined, options?: LookupOptions): Promise<Value>
  async load(key: Key<Part>, second?: Loader<Value, Part, Tag> | LookupOptions, third?: LookupOptions): Promise<Value> {
    const { reader } = this
    const parts = this.shape.partsOf(key)
    const loader = typeof second === 'function' ? (second as AnyLoader) : undefined
    const options = typeof second === 'function' ? third : (second ?? third)
    if (options !== undefined) checkOptions('load()', options, LOOKUP_RULES)
    const held = options?.tx === undefined ? reader.hit(parts) : undefined
    return reader.valueOf(held ?? (await reader.lookUp(parts, loader, options)).entry) as Value
  }

  /** Withdraws on every replica when `db` commits. Pass the transaction that made the change. */
  async forget(db: DatabaseHandle, ...matches: Matches<Part, Tag>[]): Promise<void> {
    await this.publish(db, this.shape.checkMatches(matches.flat()))
  }

  /** Withdraws everything on every replica when `db` commits. */
  async clear(db: DatabaseHandle): Promise<void> {
    const { topic } = this.reader.attachment
    if (topic) await topic.clear(db)
    else this.#nowAndAfterCommit(db, () => this.withdraw(EVERYTHING))
  }

  /** Forgets in this process only, which is not enough for a revocation. */
  drop(...matches: Matches<Part, Tag>[]): void {
    this.dropChecked(this.shape.checkMatches(matches.flat()))
  }

  /** Publishes on the current transaction of this package. With none, drops here, publishes on the pool and settles. */
  async forgetOrDrop(...matches: Matches<Part, Tag>[]): Promise<void> {
    const checked = this.shape.checkMatches(matches.flat())
    const pool = this.reader.attachment.bus?.pool
    const transaction = currentTransaction(pool)
    if (transaction) transaction.afterCommit(() => this.dropChecked(checked))
    else this.dropChecked(checked)
    const db = transaction?.handle ?? pool
    if (db) await this.publish(db, checked)
  }

  /** Attaches the cache to a bus. `undefined` leaves it holding nothing. */
  serve(bus: RevocationBus | undefined): void {
    if (bus === undefined) return
    checkOptions('serve()', { bus }, { bus: aBus })
    this.#checkUnserved()
    if (this.#options.topic === undefined) throw badOption("A cache on a bus needs option 'topic', such as 'sessions'.")
    const forgetMatch = (match: LooseMatch): void => this.dropChecked([match])
    const clear = (): void => this.withdraw(EVERYTHING)
    this.#attach(onBus(bus, bus.serve(this.#options.topic, { forget: forgetMatch, forgetMatch, clear })))
  }

  /** Holds and forgets in this process alone. Safe only where there is no other. */
  serveLocally(): void {
    this.#checkUnserved()
    this.#attach(LOCAL)
  }

  stats(): CacheStats {
    return statsOf(this.reader)
  }

  /** @internal */
  async publish(db: DatabaseHandle, matches: readonly LooseMatch[]): Promise<void> {
    const { topic } = this.reader.attachment
    if (topic) await topic.forgetMatches(db, matches)
    else this.#nowAndAfterCommit(db, () => this.dropChecked(matches))
  }

  /** @internal */
  dropChecked(matches: readonly LooseMatch[]): void {
    for (const match of matches) this.withdraw(selectorFor(this.shape, match))
  }

  /** @internal */
  withdraw(selector: Selector): void {
    this.reader.memory.withdraw(selector)
  }

  // Until the commit, another caller can load the old answer again.
  #nowAndAfterCommit(db: DatabaseHandle, drop: () => void): void {
    drop()
    transactionOf(db)?.afterCommit(drop)
  }

  #checkUnserved(): void {
    if (this.reader.attachment !== UNSERVED) throw badOption('This cache is served already. Serve it once.')
  }

  #attach(attachment: Attachment): void {
    this.reader = new Reader(this.shape, this.#options, attachment)
  }
}
