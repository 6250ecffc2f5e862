import type { Queryable } from 'grant-cache'
import { HEARTBEAT_TTL, ORPHAN_GRACE, RETENTION } from './limits.js'
import { Files } from './repository/files.js'
import { IdempotencyKeys } from './repository/idempotency-keys.js'
import { Jobs } from './repository/jobs.js'
import type { Storage } from './storage.js'

const PURGES_A_SWEEP = 1000

/** One tenant's housekeeping. Any number of replicas may do it at once. */
export async function sweep(db: Queryable, storage: Storage, tenantId: string): Promise<void> {
  const [files, jobs] = [new Files(db, tenantId), new Jobs(db, tenantId)]
  await jobs.reap(HEARTBEAT_TTL)
  await jobs.purgeFinished(RETENTION)
  await new IdempotencyKeys(db, tenantId).purge(RETENTION)

  for (const { id, storageKey } of await files.listDeleted(PURGES_A_SWEEP)) {
    await storage.remove(tenantId, storageKey)
    await files.purge(id)
  }
  // Objects first: one that gets its row between the two lists is then kept.
  const candidates = await storage.keysOlderThan(tenantId, ORPHAN_GRACE)
  const inUse = await files.storageKeys()
  for (const key of candidates) if (!inUse.has(key)) await storage.remove(tenantId, key)
}
