import { tracingChannel } from 'node:diagnostics_channel'
import type { Pool } from 'pg'
import { isPgPool, toQueryable } from '../database/handles.js'
import { notify } from '../database/notify.js'
import type { DatabaseHandle, Queryable } from '../database/queryable.js'
import { currentTransaction } from '../database/scope.js'
import {
  OpenTransaction,
  type Transaction,
  TRANSACTION_RULES,
  transactionOf,
  type TransactionOptions,
} from '../database/transaction.js'
import { systemClock } from '../support/clock.js'
import type { Awaitable } from '../support/deferred.js'
import { Log, stderrLogger } from '../support/log.js'
import { badOption, checkOptions } from '../support/options.js'
import { type BusEvents, BusMonitor, type BusStats } from './bus-monitor.js'
import { type BusOptions, busSettings, listenerFactory } from './bus-options.js'
import { LeasedLink, type LinkSettings } from './leased-link.js'
import type { BusStatus, Link } from './link.js'
import { PgConnection } from './pg-connection.js'
import { Topic } from './topic.js'
import { type Forgetter, Topics } from './topics.js'

const settleTrace = tracingChannel('grant-cache:settle')

/** Carries withdrawals between replicas over one Postgres channel, and says when they have all arrived. */
export class RevocationBus {
  readonly channel: string
  /** @internal */
  readonly pool: DatabaseHandle
  /** @internal */
  readonly db: Queryable
  /** @internal */
  readonly lease: number
  /** @internal */
  readonly link: Link
  /** @internal */
  readonly log: Log
  readonly #topics: Topics
  readonly #monitor: BusMonitor
  readonly #canListen: boolean
  readonly #beforeClose: (() => Promise<unknown>)[] = []
  #closed: Promise<void> | undefined

  constructor(options: BusOptions)
  /** @internal */
  constructor(options: BusOptions, createLink: (settings: LinkSettings) => Link)
  constructor(options: BusOptions, createLink?: (settings: LinkSettings) => Link) {
    const settings = busSettings(options)
    const createClient = listenerFactory(options)
    this.channel = settings.channel
    this.lease = settings.lease
    this.pool = options.pool
    this.db = toQueryable(options.pool)
    this.log = new Log(options.logger ?? stderrLogger, systemClock)
    this.#canListen = Boolean(createLink ?? createClient)
    this.#topics = new Topics(this.log)
    this.#monitor = new BusMonitor(this.log, settings.maxLease)

    const { onUp, onDown, onLapse, onLongerLease, events } = this.#monitor
    const linkSettings: LinkSettings = {
      ...settings,
      notifyOnPool: ({ channel, payload }) => notify(this.db, channel, [payload]),
      receiver: {
        onUp,
        onDown,
        onLapse,
        onLongerLease,
        reset: () => this.#topics.clearAll(),
        apply: (message) => {
          this.#topics.apply(message)
          events.emit('withdrawal', message)
        },
      },
    }
    this.link =
      createLink?.(linkSettings) ??
      new LeasedLink(linkSettings, {
        clock: systemClock,
        random: Math.random,
        dial: (channels, events) => new PgConnection(createClient!, channels, events),
      })
  }

  /** Whether memory may answer right now. Reading it counts as use, and keeps the lease renewed. */
  get live(): boolean {
    return this.link.live
  }

  /** For health checks. Reading it does not count as use. */
  get status(): BusStatus {
    return this.link.status
  }

  /** Resolves when the first attempt to connect has ended, live or not. It keeps trying until `close()`. */
  async start(): Promise<void> {
    if (!this.#canListen) {
      throw badOption("Option 'pool' is not a pg pool, so the bus needs a connection string as option 'listener'.")
    }
    if (!this.#closed) await this.link.start()
  }

  /** Stops subscribers, gives the lease back and disconnects, for good. Publishing and settling still work. */
  close(): Promise<void> {
    return (this.#closed ??= Promise.all(this.#beforeClose.map((finish) => finish())).then(() => this.link.close()))
  }

  /** Registers a cache under a topic, and returns the handle to publish on. */
  serve(topic: string, forgetter: Forgetter): Topic {
    this.#topics.add(topic, forgetter)
    return new Topic(topic, (db, payloads) => this.#publishWithdrawal(db, payloads))
  }

  /** Resolves once no replica can answer with anything withdrawn by a commit made before the call. Never fails. */
  settle(): Promise<void> {
    const settle = async (): Promise<void> => this.#monitor.onSettled(await this.link.settle())
    return Promise.resolve(settleTrace.tracePromise(settle, { channel: this.channel }))
  }

  /** Begins, runs `work`, commits, and settles if anything was withdrawn. A nested call is a savepoint. */
  async transaction<Result>(
    work: (tx: Transaction) => Awaitable<Result>,
    options: TransactionOptions = {},
  ): Promise<Result> {
    checkOptions('transaction()', options, TRANSACTION_RULES)
    const outer = currentTransaction(this.pool)
    if (!outer) return (await this.begin(options)).complete(work)
    if (options.isolation && options.isolation !== outer.isolation) {
      throw badOption(
        `A nested transaction cannot change 'isolation'. Ask for '${options.isolation}' on the outermost.`,
      )
    }
    return outer.savepoints.run(() => work(outer.handle))
  }

  /** Returns a function that removes the listener. */
  on<Name extends keyof BusEvents>(name: Name, listener: (event: BusEvents[Name]) => unknown): () => void {
    return this.#monitor.events.on(name, listener)
  }

  stats(): BusStats {
    return this.#monitor.stats()
  }

  /** @internal */
  beforeClose(finish: () => Promise<unknown>): void {
    this.#beforeClose.push(finish)
  }

  /** @internal */
  begin(options: TransactionOptions): Promise<OpenTransaction> {
    return OpenTransaction.begin(this.transactionPool(), this, options)
  }

  /** @internal */
  transactionPool(): Pool {
    if (isPgPool(this.pool)) return this.pool
    const remedy = "Use your library's transaction, and pass it to forget() or as forgetGrants(match, { tx })."
    throw badOption(`This package's transactions need a pg pool as option 'pool'. ${remedy}`)
  }

  async #publishWithdrawal(db: DatabaseHandle, payloads: string[]): Promise<void> {
    const queryable = toQueryable(db)
    transactionOf(db)?.settleAfterCommit(this)
    await notify(queryable, this.channel, payloads, { withdrawal: true })
    // On the pool it has committed already, and nobody else knows to settle.
    if (db === this.pool) await this.settle()
  }
}
