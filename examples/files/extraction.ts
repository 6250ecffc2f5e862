import type { FastifyInstance } from 'fastify'
import { BadArchive, openArchive } from './archive.js'
import { Files } from './repository/files.js'
import type { Job, Jobs, Outcome } from './repository/jobs.js'

/** Gives no outcome if the job is to be left for another attempt. */
async function extract(
  app: FastifyInstance,
  jobs: Jobs,
  job: Job,
  stopping: AbortSignal,
): Promise<Outcome | undefined> {
  const { tenantId } = jobs
  const files = new Files(app.pool, tenantId)
  const source = await files.get(job.archiveId)
  if (!source) return { status: 'failed', error: 'The archive was deleted.' }

  const archive = await openArchive(app.storage.pathOf(tenantId, source.storageKey))
  try {
    for (job.total = archive.entries.length; job.done < job.total; job.done++) {
      const beat = await jobs.heartbeat(job)
      if (!beat || stopping.aborted) return undefined
      if (beat.cancelRequested) return { status: 'cancelled' }
      // A hit costs no query, so every entry is authorized afresh.
      const grants = await app.grants.load({ tenantId, accountId: job.ownerId })
      if (!grants?.permissions.includes('file.write'))
        return { status: 'failed', error: 'Its owner may no longer write files.' }

      const entry = archive.entries[job.done]!
      const bytes = await entry.read()
      const storageKey = await app.storage.put(tenantId, bytes)
      const contentType = 'application/octet-stream'
      await files.create({
        name: entry.name,
        contentType,
        size: bytes.length,
        storageKey,
        archiveId: source.id,
        entryIndex: job.done,
      })
    }
    return { status: 'done' }
  } finally {
    archive.close()
  }
}

/** Runs a claimed job to its end, or parks it. After any other failure it stays running until it is reaped. */
export async function runJob(app: FastifyInstance, jobs: Jobs, job: Job, stopping: AbortSignal): Promise<void> {
  const outcome = await extract(app, jobs, job, stopping).catch((error: unknown): Outcome => {
    if (error instanceof BadArchive) return { status: 'failed', error: error.message.replaceAll('\0', '') }
    throw error
  })
  await (outcome ? jobs.finish(job, outcome) : jobs.park(job))
}
