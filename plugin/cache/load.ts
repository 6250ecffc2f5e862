import type { Clock } from '../support/clock.js'
import type { Awaitable } from '../support/deferred.js'
import { GrantCacheError, show } from '../support/errors.js'
import { isRecord } from '../support/options.js'
import { fold, type Folded } from './fold.js'
import { badPart, isKeyPart, type KeyShape, ownCopy } from './key-shape.js'
import { type Tags, UNKNOWN_TAGS } from './selector.js'
import { shared } from './shared.js'

export type Read<Value> = (load: Load) => Awaitable<Value>

const MOST_TAG_VALUES = 10_000

export const badLoader = (message: string): GrantCacheError => new GrantCacheError('GRANT_CACHE_BAD_LOADER', message)

/** One call of a loader, and what it said about its answer. */
export class Load {
  expiresAt = Infinity
  readonly #shape: KeyShape
  #tagValues: Set<Folded>[] | undefined
  #controller: AbortController | undefined

  constructor(shape: KeyShape) {
    this.#shape = shape
  }

  get signal(): AbortSignal {
    return (this.#controller ??= new AbortController()).signal
  }

  /** Nobody is waiting for its answer any more. */
  get abandoned(): boolean {
    return this.#controller?.signal.aborted ?? false
  }

  /** A tag with too many values to index matches every value instead. */
  get tags(): Tags {
    if (!this.#tagValues) return UNKNOWN_TAGS
    const tags = Array.from(this.#tagValues, (values?: Set<Folded>) =>
      values && values.size <= MOST_TAG_VALUES ? [...values] : undefined,
    )
    return shared(`tags ${JSON.stringify(tags)}`, () => tags.map((values) => values?.map(ownCopy)))
  }

  /** For another attempt at the same load. */
  forgetWhatWasSaid(): void {
    this.#tagValues = undefined
    this.expiresAt = Infinity
  }

  tag(tags: unknown): void {
    if (!isRecord(tags)) throw badLoader(`tag() takes a record such as { roleId: [1, 2] }, but got ${show(tags)}.`)
    for (const [name, given] of Object.entries(tags)) {
      const at = this.#shape.tagNames.indexOf(name)
      if (at < 0) throw badLoader(`tag() got the undeclared name ${show(name)}. Add it to option 'tags'.`)
      const values = ((this.#tagValues ??= [])[at] ??= new Set())
      for (const id of new Set<unknown>(Array.isArray(given) || given instanceof Set ? given : [given])) {
        if (!isKeyPart(id)) throw badPart('GRANT_CACHE_BAD_LOADER', name, id)
        values.add(fold(id))
      }
    }
  }

  /** The earliest call wins. `null` and `Infinity` are how pg reads "never". */
  expireAt(time: unknown): void {
    if (time === null) return
    const milliseconds = time instanceof Date ? time.getTime() : time
    if (typeof milliseconds !== 'number' || Number.isNaN(milliseconds)) {
      throw badLoader(`expireAt() takes a Date, epoch milliseconds or null, but got ${show(time)}.`)
    }
    this.expiresAt = Math.min(this.expiresAt, milliseconds)
  }

  /** Rejects on the timeout or the caller's abort, whether or not the loader heeds its signal. */
  run<Value>(read: Read<Value>, clock: Clock, timeout: number, caller?: AbortSignal): Promise<Value> {
    return new Promise((resolve, reject) => {
      caller?.throwIfAborted()
      const end = (): void => {
        cancelTimeout()
        caller?.removeEventListener('abort', onCallerAbort)
      }
      const fail = (reason: unknown): void => {
        end()
        reject(reason)
      }
      const abort = (reason: unknown): void => {
        fail(reason)
        ;(this.#controller ??= new AbortController()).abort(reason)
      }
      const onCallerAbort = (): void => abort(caller?.reason)
      const cancelTimeout = clock.watchdog(timeout, () => {
        const message = `The loader did not answer within ${timeout} ms. Check its query and the pool, or raise 'loadTimeout'.`
        abort(new GrantCacheError('GRANT_CACHE_LOAD_TIMEOUT', message))
      })
      caller?.addEventListener('abort', onCallerAbort)
      try {
        Promise.resolve(read(this)).then((value) => {
          end()
          resolve(value)
        }, fail)
      } catch (error) {
        fail(error)
      }
    })
  }
}
