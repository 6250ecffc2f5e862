import { on } from 'node:events'
import { buffer } from 'node:stream/consumers'
import { promisify } from 'node:util'
import yauzl, { type Entry, type Options, type ZipFile } from 'yauzl'
import { LARGEST_ARCHIVE_UNPACKED, LARGEST_FILE, LONGEST_NAME, MOST_ARCHIVE_ENTRIES } from './limits.js'

/** The archive's own fault, which trying again would not mend. */
export class BadArchive extends Error {}

export interface Archive {
  /** A name is a label, and never a path. */
  entries: { name: string; read(): Promise<Buffer> }[]
  close(): void
}

function refuse(cause: unknown): never {
  throw new BadArchive(`The archive cannot be extracted: ${cause instanceof Error ? cause.message : String(cause)}`)
}

async function listEntries(zip: ZipFile): Promise<Entry[]> {
  if (zip.entryCount > MOST_ARCHIVE_ENTRIES) throw new Error(`it has more than ${MOST_ARCHIVE_ENTRIES} entries`)
  const entries: Entry[] = []
  const heard = on(zip, 'entry', { close: ['end'] })
  zip.readEntry()
  for await (const [entry] of heard) {
    entries.push(entry as Entry)
    zip.readEntry()
  }
  // yauzl fails a read that gives more than the entry declares, so these sizes bind.
  const sizes = entries.map(({ uncompressedSize }) => uncompressedSize)
  if (sizes.some((size) => size > LARGEST_FILE)) throw new Error(`an entry has more than ${LARGEST_FILE} bytes`)
  if (sizes.reduce((a, b) => a + b, 0) > LARGEST_ARCHIVE_UNPACKED)
    throw new Error(`it unpacks to more than ${LARGEST_ARCHIVE_UNPACKED} bytes`)
  if (entries.some(({ fileName }) => fileName.length > LONGEST_NAME || fileName.includes('\0'))) {
    throw new Error(`an entry's name has a NUL or more than ${LONGEST_NAME} characters`)
  }
  return entries.filter(({ fileName }) => !fileName.endsWith('/'))
}

/** Opens a zip file, and checks all its limits before anything is unpacked. */
export async function openArchive(path: string): Promise<Archive> {
  const zip = await promisify<string, Options, ZipFile>(yauzl.open)(path, {
    lazyEntries: true,
    autoClose: false,
  }).catch(refuse)
  const openEntry = promisify(zip.openReadStream.bind(zip)) as (entry: Entry) => Promise<NodeJS.ReadableStream>
  try {
    const entries = await listEntries(zip)
    return {
      entries: entries.map((entry) => ({
        name: entry.fileName,
        read: () => openEntry(entry).then(buffer).catch(refuse),
      })),
      close: () => zip.close(),
    }
  } catch (error) {
    zip.close()
    return refuse(error)
  }
}
