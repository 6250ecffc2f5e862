import { v7 as uuidv7 } from 'uuid'
import { TenantTable } from './tenant-table.js'

export interface NewFile {
  name: string
  contentType: string
  size: number
  storageKey: string
  tags?: object
  archiveId?: string
  entryIndex?: number
}

export interface StoredFile extends NewFile {
  id: string
  deletedAt: Date | null
}

export interface FileFilter {
  contentType?: string
  /** Files whose tags contain these. */
  tags?: object
  /** Files that were extracted from this archive. */
  archiveId?: string
  includeDeleted?: boolean
  /** The last id of the page before. */
  before?: string
  limit: number
}

const FILE = `id, name, content_type AS "contentType", size, tags, storage_key AS "storageKey",
  archive_id AS "archiveId", deleted_at AS "deletedAt"`
const INSERT = `INSERT INTO files (tenant_id, id, name, content_type, size, storage_key, tags, archive_id, entry_index)
  SELECT $1, $2, $3, $4, $5, $6, $7, $8, $9`

function valuesOf({ name, contentType, size, storageKey, tags = {}, archiveId, entryIndex }: NewFile): unknown[] {
  return [uuidv7(), name, contentType, size, storageKey, tags, archiveId, entryIndex]
}

export class Files extends TenantTable<StoredFile> {
  /** Gives nothing for an archive's entry that exists already. */
  create(file: NewFile): Promise<StoredFile | undefined> {
    return this.one(`${INSERT} ON CONFLICT DO NOTHING RETURNING ${FILE}`, ...valuesOf(file))
  }

  /** One statement, so that no crash leaves the file made and the key pending. Gives nothing unless the key is pending. */
  createForKey(file: NewFile, key: string): Promise<StoredFile | undefined> {
    return this.one(
      `WITH completed AS (UPDATE idempotency_keys SET file_id = $2 WHERE tenant_id = $1 AND key = $10 AND file_id IS NULL RETURNING 1)
       ${INSERT} FROM completed RETURNING ${FILE}`,
      ...valuesOf(file),
      key,
    )
  }

  get(id: string): Promise<StoredFile | undefined> {
    return this.one(`SELECT ${FILE} FROM files WHERE tenant_id = $1 AND id = $2 AND deleted_at IS NULL`, id)
  }

  /** Newest first: UUIDv7 ids sort by time, so the primary key serves both the order and the cursor. */
  list({
    contentType,
    tags = {},
    archiveId,
    includeDeleted = false,
    before,
    limit,
  }: FileFilter): Promise<StoredFile[]> {
    return this.all(
      `SELECT ${FILE} FROM files
       WHERE tenant_id = $1 AND ($2::text IS NULL OR content_type = $2) AND tags @> $3 AND ($4::uuid IS NULL OR archive_id = $4)
         AND ($5 OR deleted_at IS NULL) AND ($6::uuid IS NULL OR id < $6)
       ORDER BY id DESC LIMIT $7`,
      ...[contentType, tags, archiveId, includeDeleted, before, limit],
    )
  }

  /** The merge is in the statement, so that two at once both count. */
  updateMetadata(id: string, tags: object, merge: boolean): Promise<StoredFile | undefined> {
    return this.one(
      `UPDATE files SET tags = CASE WHEN $4 THEN tags || $3 ELSE $3 END
       WHERE tenant_id = $1 AND id = $2 AND deleted_at IS NULL RETURNING ${FILE}`,
      ...[id, tags, merge],
    )
  }

  /** Leaves a tombstone. Gives nothing if there was no live file. */
  delete(id: string): Promise<StoredFile | undefined> {
    return this.one(
      `UPDATE files SET deleted_at = now() WHERE tenant_id = $1 AND id = $2 AND deleted_at IS NULL RETURNING ${FILE}`,
      id,
    )
  }

  listDeleted(limit: number): Promise<StoredFile[]> {
    return this.all(
      `SELECT ${FILE} FROM files WHERE tenant_id = $1 AND deleted_at IS NOT NULL ORDER BY deleted_at LIMIT $2`,
      limit,
    )
  }

  /** Removes a tombstone, and never a live row. */
  async purge(id: string): Promise<void> {
    await this.all('DELETE FROM files WHERE tenant_id = $1 AND id = $2 AND deleted_at IS NOT NULL', id)
  }

  /** Those of tombstones too. */
  async storageKeys(): Promise<Set<string>> {
    const rows = await this.all<{ key: string }>('SELECT storage_key AS key FROM files WHERE tenant_id = $1')
    return new Set(rows.map(({ key }) => key))
  }
}
