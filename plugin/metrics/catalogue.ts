import type { CacheStats } from '../keyed/stats.js'
import { badOption, hasMethods } from '../support/options.js'

/** A Keyed or a RowCache. */
export interface Measured {
  stats(): CacheStats
}

export type Labels = Record<string, string>

export interface Metric {
  readonly name: string
  readonly kind: 'counter' | 'gauge'
  readonly help: string
  readonly labelNames: readonly string[]
  readonly samples: () => [Labels, number][]
}

type Row = [name: string, help: string, read: (stats: CacheStats) => number | Readonly<Record<string, number>>]

const CACHE_COUNTERS: Row[] = [
  ['hits', 'Lookups answered from memory', (stats) => stats.hits],
  ['misses', 'Lookups that memory could not answer', (stats) => stats.misses],
  ['shared_loads', "Lookups answered by another caller's load", (stats) => stats.sharedLoads],
  ['bypasses', 'Lookups that went past memory', (stats) => stats.bypasses],
  ['evictions', 'Entries pushed out of a full cache', (stats) => stats.evictions],
  ['withdrawn', 'Entries removed by a forget or a clear', (stats) => stats.withdrawn],
  ['mismatches', 'Entries that changed and were not withdrawn', (stats) => stats.mismatches],
  ['loads', 'Calls of the loader', (stats) => stats.loads.count],
  ['load_failures', 'Calls of the loader that failed', (stats) => stats.loadFailures],
  ['load_seconds', 'Time spent in the loader', (stats) => stats.loads.total / 1000],
]
const BUS_COUNTERS: Row[] = [
  ['settles', 'Revocations settled', (stats) => stats.settles.count],
  ['settle_seconds', 'Time spent settling', (stats) => stats.settles.total / 1000],
  ['lease_lapses', 'Leases that ran out while in use', (stats) => stats.lapses],
  ['reconnects', 'Outages of the listener that have ended', (stats) => stats.reconnects],
]

/** Every metric. They are read from `stats()` when collected, so a hit does no work for them. */
export function metricsOf(caches: readonly Measured[]): Metric[] {
  if (caches.length === 0 || !caches.every((cache) => hasMethods(cache, 'stats'))) {
    throw badOption('Metrics need one or more caches, such as app.grants.')
  }
  const metric = (kind: Metric['kind'], owner: 'topic' | 'channel', [name, help, read]: Row): Metric => ({
    name: `grant_cache_${name}`,
    kind,
    help,
    labelNames: [owner, 'reason'],
    samples() {
      // Caches on one bus all report its figures.
      const byOwner = new Map(caches.map((cache) => cache.stats()).map((stats) => [stats[owner] ?? '', read(stats)]))
      return [...byOwner].flatMap(([id, value]): [Labels, number][] =>
        typeof value === 'number'
          ? [[{ [owner]: id }, value]]
          : Object.entries(value).map(([reason, count]) => [{ [owner]: id, reason }, count]),
      )
    },
  })
  return [
    ...CACHE_COUNTERS.map((row) => metric('counter', 'topic', row)),
    ...BUS_COUNTERS.map((row) => metric('counter', 'channel', row)),
    metric('gauge', 'topic', ['entries', 'Entries held', (stats) => stats.size]),
    metric('gauge', 'channel', ['connected', '1 while withdrawals are arriving', (stats) => Number(stats.connected)]),
  ]
}
