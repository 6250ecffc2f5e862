import { mkdtempSync, readFileSync, rmSync } from 'node:fs'
import { tmpdir } from 'node:os'
import { join } from 'node:path'
import { Storage } from '../../examples/files/storage.js'
import { world } from '../support/world.js'

/** The file service's tables and storage, with a second tenant. */
export async function filesWorld(t) {
  const w = await world(t)
  await w.db.query(readFileSync(new URL('../../examples/files/schema.sql', import.meta.url), 'utf8'))
  await w.db.query(`INSERT INTO tenants VALUES ('rival'); INSERT INTO members VALUES ('rival', 'rex', 'Rex');
    INSERT INTO roles VALUES ('rival', 'owner', '{file.read,file.write}'); INSERT INTO assignments VALUES ('rival', 'rex', 'owner')`)
  const root = mkdtempSync(join(tmpdir(), 'grant-cache-'))
  w.defer(() => rmSync(root, { recursive: true }))
  return { w, root, storage: new Storage(root) }
}
