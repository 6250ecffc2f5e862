import { LARGEST_BATCH } from './batcher.js'
import type { AnyKeyedOptions } from './keyed-options.js'

/** How many loads the package starts at once by itself: two queries, which leaves the pool to requests. */
export const backgroundLoads = ({ loadMany }: AnyKeyedOptions): number => 2 * (loadMany ? LARGEST_BATCH : 1)
