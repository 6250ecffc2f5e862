import type { Key, KeyPart } from '../cache/key-shape.js'
import type { Load } from '../cache/load.js'
import type { Queryable } from '../database/queryable.js'
import type { Awaitable } from '../support/deferred.js'

export type TagValues<Tag extends string> = {
  readonly [Name in Tag]?: KeyPart | readonly KeyPart[] | ReadonlySet<KeyPart>
}

export interface LoaderTools<Tag extends string = never> {
  /** The pool, or the caller's transaction. */
  readonly db: Queryable
  /** Says what the answer depends on. A declared tag that is never given matches every value. */
  readonly tag: (tags: TagValues<Tag>) => void
  /** Ends the entry early, as for a temporary role. The earliest call wins, and `null` is ignored. */
  readonly expireAt: (time: Date | number | null) => void
  /** Aborts when nobody is waiting for this load any more. */
  readonly signal: AbortSignal
}

export type Loader<Value, Part extends string = never, Tag extends string = never> = (
  key: Key<Part>,
  tools: LoaderTools<Tag>,
) => Awaitable<Value>

export function toolsFor(load: Load, db: Queryable): LoaderTools<string> {
  return {
    db,
    tag: (tags) => load.tag(tags),
    expireAt: (time) => load.expireAt(time),
    // Most loaders never ask, and a signal costs more than the rest of a miss.
    get signal() {
      return load.signal
    },
  }
}
