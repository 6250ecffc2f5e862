const MB = 1024 * 1024
const MINUTE = 60_000

/** An upload, or one entry of an archive once unpacked. */
export const LARGEST_FILE = 10 * MB
export const LARGEST_ARCHIVE_UNPACKED = 100 * MB
export const MOST_ARCHIVE_ENTRIES = 1000
export const LONGEST_NAME = 1024
export const LONGEST_PAGE = 200

/** A running job that has been silent this long goes back to the queue. */
export const HEARTBEAT_TTL = MINUTE
/** A younger object may belong to an upload whose row is not written yet. */
export const ORPHAN_GRACE = 10 * MINUTE
/** For idempotency keys and finished jobs. */
export const RETENTION = 24 * 60 * MINUTE
