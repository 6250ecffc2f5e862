import type { BusStats } from '../bus/bus-monitor.js'
import { type Timing, Timings } from '../support/timings.js'
import type { Reader } from './reader.js'

/** Counts since the cache was served. `settles`, `lapses` and `reconnects` are its bus's. */
export interface CacheStats extends BusStats {
  readonly size: number
  readonly hits: number
  /** Lookups that memory could have answered, and that called the loader. */
  readonly misses: number
  /** Lookups answered by another caller's load. */
  readonly sharedLoads: number
  /** Lookups that went past memory, by reason. */
  readonly bypasses: {
    readonly unleased: number
    readonly transaction: number
    readonly off: number
    readonly oversized: number
  }
  /** Entries pushed out of a full cache. */
  readonly evictions: number
  /** Entries removed by a forget or a clear. */
  readonly withdrawn: number
  readonly loads: Timing
  readonly loadFailures: number
}

const NO_BUS: BusStats = { settles: new Timings().snapshot(), lapses: 0, reconnects: 0 }

export function statsOf({ memory, bypasses, loadTimes, loadFailures, attachment }: Reader): CacheStats {
  const { store, hits, misses, sharedLoads, unleased, withdrawn } = memory
  return {
    size: store.size,
    hits,
    misses,
    sharedLoads,
    bypasses: { unleased, ...bypasses },
    evictions: store.evictions,
    withdrawn,
    loads: loadTimes.snapshot(),
    loadFailures,
    ...(attachment.bus?.stats() ?? NO_BUS),
  }
}
