import { ago, TenantTable } from './tenant-table.js'

export interface Claim {
  claimed: boolean
  /** For a key that was claimed before: its file, or null while that upload is pending. */
  fileId: string | null
}

export class IdempotencyKeys extends TenantTable<Claim> {
  async claim(key: string): Promise<Claim> {
    const claim =
      (await this.one(
        `INSERT INTO idempotency_keys (tenant_id, key) VALUES ($1, $2) ON CONFLICT DO NOTHING RETURNING true AS claimed, file_id AS "fileId"`,
        key,
      )) ??
      (await this.one(
        'SELECT false AS claimed, file_id AS "fileId" FROM idempotency_keys WHERE tenant_id = $1 AND key = $2',
        key,
      ))
    // It was released between the two statements.
    return claim ?? this.claim(key)
  }

  /** After a failed upload. A completed key stays. */
  async release(key: string): Promise<void> {
    await this.all('DELETE FROM idempotency_keys WHERE tenant_id = $1 AND key = $2 AND file_id IS NULL', key)
  }

  async purge(age: number): Promise<number> {
    return (
      await this.all(`DELETE FROM idempotency_keys WHERE tenant_id = $1 AND created_at < ${ago('$2')} RETURNING 1`, age)
    ).length
  }
}
