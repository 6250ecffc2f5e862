import type { BusStats } from '../bus/bus-monitor.js'
import { type Timing, Timings } from '../support/timings.js'
import type { Reader } from './reader.js'

/** Counts since the cache was served. `settles`, `lapses` and `reconnects` are its bus's. */
export interface CacheStats extends BusStats {
  readonly topic: string | undefined
  readonly channel: string | undefined
  /** Whether withdrawals are arriving. */
  readonly connected: boolean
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
  /** Entries that `shadow` mode or `verify` found changed, with no withdrawal to explain it. */
  readonly mismatches: number
  /** Calls of the loader. A batch is one. */
  readonly loads: Timing
  readonly loadFailures: number
}

const NO_BUS: BusStats = { settles: new Timings().snapshot(), lapses: 0, reconnects: 0 }

export function statsOf({ memory, bypasses, calls, attachment, options }: Reader, mismatches: number): CacheStats {
  const { store, hits, misses, sharedLoads, unleased, withdrawn } = memory
  return {
    topic: options.topic,
    channel: attachment.bus?.channel,
    connected: attachment.bus?.status.state === 'connected',
    size: store.size,
    hits,
    misses,
    sharedLoads,
    bypasses: { unleased, ...bypasses },
    evictions: store.evictions,
    withdrawn,
    mismatches,
    loads: calls.times.snapshot(),
    loadFailures: calls.failures,
    ...(attachment.bus?.stats() ?? NO_BUS),
  }
}
