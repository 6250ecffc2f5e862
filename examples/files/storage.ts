import { randomUUID } from 'node:crypto'
import { mkdir, readdir, rm, stat, writeFile } from 'node:fs/promises'
import { join } from 'node:path'

/** Objects on a disk that all replicas share. They are named at random, so no user's text becomes a path. */
export class Storage {
  constructor(private readonly root: string) {}

  pathOf(tenantId: string, key: string): string {
    return join(this.root, tenantId, key)
  }

  async put(tenantId: string, bytes: Buffer): Promise<string> {
    const key = randomUUID()
    await mkdir(join(this.root, tenantId), { recursive: true })
    await writeFile(this.pathOf(tenantId, key), bytes, { flush: true })
    return key
  }

  remove(tenantId: string, key: string): Promise<void> {
    return rm(this.pathOf(tenantId, key), { force: true })
  }

  async keysOlderThan(tenantId: string, age: number): Promise<string[]> {
    await mkdir(join(this.root, tenantId), { recursive: true })
    const old: string[] = []
    for (const key of await readdir(join(this.root, tenantId))) {
      // Another replica may have just removed it.
      const stats = await stat(this.pathOf(tenantId, key)).catch(() => undefined)
      if (stats && stats.mtimeMs < Date.now() - age) old.push(key)
    }
    return old
  }
}
