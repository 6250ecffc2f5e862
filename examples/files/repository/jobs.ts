import { v7 as uuidv7 } from 'uuid'
import { ago, TenantTable } from './tenant-table.js'

export interface Job {
  id: string
  archiveId: string
  ownerId: string
  status: 'pending' | 'running' | Outcome['status']
  /** Rises with each claim, so that a worker whose job was reaped can no longer write to it. */
  attempt: number
  done: number
  total: number
  error: string | null
}

export interface Outcome {
  status: 'done' | 'failed' | 'cancelled'
  error?: string
}

const JOB = 'id, archive_id AS "archiveId", owner_id AS "ownerId", status, attempt, done, total, error'
const ACTIVE = "status IN ('pending', 'running')"
const STILL_MINE = "tenant_id = $1 AND id = $2 AND attempt = $3 AND status = 'running'"

export class Jobs extends TenantTable<Job> {
  /** An archive has at most one active job. If it has one already, that is given back. */
  async create(archiveId: string, ownerId: string): Promise<{ created: boolean; job: Job }> {
    const created = await this.one(
      `INSERT INTO jobs (tenant_id, id, archive_id, owner_id) VALUES ($1, $2, $3, $4) ON CONFLICT DO NOTHING RETURNING ${JOB}`,
      ...[uuidv7(), archiveId, ownerId],
    )
    const job =
      created ??
      (await this.one(`SELECT ${JOB} FROM jobs WHERE tenant_id = $1 AND archive_id = $2 AND ${ACTIVE}`, archiveId))
    // The active one finished between the two statements.
    return job ? { created: job === created, job } : this.create(archiveId, ownerId)
  }

  get(id: string): Promise<Job | undefined> {
    return this.one(`SELECT ${JOB} FROM jobs WHERE tenant_id = $1 AND id = $2`, id)
  }

  async countPending(): Promise<number> {
    return (await this.one<{ count: number }>(
      "SELECT count(*)::int FROM jobs WHERE tenant_id = $1 AND status = 'pending'",
    ))!.count
  }

  /** Takes the oldest pending job, passing over any that another worker is taking. */
  claim(): Promise<Job | undefined> {
    return this.one(
      `UPDATE jobs SET status = 'running', attempt = attempt + 1, heartbeat_at = now()
       WHERE tenant_id = $1 AND id = (
         SELECT id FROM jobs WHERE tenant_id = $1 AND status = 'pending' ORDER BY id LIMIT 1 FOR UPDATE SKIP LOCKED)
       RETURNING ${JOB}`,
    )
  }

  /** Records progress, and reads the cancel flag back. Gives nothing if the job is no longer this attempt's. */
  heartbeat({ id, attempt, done, total }: Job): Promise<{ cancelRequested: boolean } | undefined> {
    return this.one<{ cancelRequested: boolean }>(
      `UPDATE jobs SET done = $4, total = $5, heartbeat_at = now() WHERE ${STILL_MINE} RETURNING cancel_requested AS "cancelRequested"`,
      ...[id, attempt, done, total],
    )
  }

  async finish({ id, attempt, done, total }: Job, { status, error }: Outcome): Promise<void> {
    await this.all(
      `UPDATE jobs SET done = $4, total = $5, status = $6, error = $7, finished_at = now() WHERE ${STILL_MINE}`,
      ...[id, attempt, done, total, status, error],
    )
  }

  /** Puts a running job back with its progress, for a worker that is shutting down. */
  async park({ id, attempt, done, total }: Job): Promise<void> {
    await this.all(
      `UPDATE jobs SET done = $4, total = $5, status = 'pending' WHERE ${STILL_MINE}`,
      id,
      attempt,
      done,
      total,
    )
  }

  /** Cancels a pending job, flags a running one and leaves a finished one. Each right-hand side sees the old row. */
  requestCancel(id: string): Promise<Job | undefined> {
    return this.one(
      `UPDATE jobs SET
         status = CASE status WHEN 'pending' THEN 'cancelled' ELSE status END,
         finished_at = CASE status WHEN 'pending' THEN now() ELSE finished_at END,
         cancel_requested = cancel_requested OR status = 'running'
       WHERE tenant_id = $1 AND id = $2 RETURNING ${JOB}`,
      id,
    )
  }

  /** Puts silent jobs back in the queue, to be resumed. */
  async reap(ttl: number): Promise<number> {
    const sql = `UPDATE jobs SET status = 'pending' WHERE tenant_id = $1 AND status = 'running' AND heartbeat_at < ${ago('$2')} RETURNING 1`
    return (await this.all(sql, ttl)).length
  }

  async purgeFinished(age: number): Promise<number> {
    return (await this.all(`DELETE FROM jobs WHERE tenant_id = $1 AND finished_at < ${ago('$2')} RETURNING 1`, age))
      .length
  }
}
