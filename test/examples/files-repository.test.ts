import { randomUUID } from 'node:crypto'
import { readdirSync, utimesSync } from 'node:fs'
import t from 'tap'
import { Files } from '../../examples/files/repository/files.js'
import { IdempotencyKeys } from '../../examples/files/repository/idempotency-keys.js'
import { Jobs } from '../../examples/files/repository/jobs.js'
import { sweep } from '../../examples/files/sweep.js'
import { filesWorld } from './files-world.js'

const aFile = (fields = {}) => ({ name: 'a', contentType: 'text/plain', size: 1, storageKey: randomUUID(), ...fields })
const atOnce = <T>(count: number, work: (at: number) => Promise<T>) =>
  Promise.all(Array.from({ length: count }, (_, at) => work(at)))
const names = (files) => files.map(({ name }) => name)

async function setUp(t) {
  const { w, ...rest } = await filesWorld(t)
  const of = (tenantId: string) => ({
    files: new Files(w.db, tenantId),
    keys: new IdempotencyKeys(w.db, tenantId),
    jobs: new Jobs(w.db, tenantId),
  })
  return { w, ...rest, ...of('acme'), rival: of('rival') }
}

t.test('files are listed newest first, by type, tags and archive, a page at a time', async (t) => {
  const { files } = await setUp(t)
  const archiveId = randomUUID()
  await files.create(aFile({ name: '1', tags: { year: 2026, labels: ['x', 'y'] } }))
  const second = await files.create(aFile({ name: '2', contentType: 'image/png', tags: { year: 2026 } }))
  await files.create(aFile({ name: '3', archiveId, entryIndex: 0 }))
  t.equal(await files.create(aFile({ archiveId, entryIndex: 0 })), undefined, 'an entry is written once')
  await files.delete((await files.create(aFile({ name: '4' })))!.id)
  for (const [filter, expected] of [
    [{ limit: 2 }, '32'],
    [{ before: second!.id }, '1'],
    [{ includeDeleted: true }, '4321'],
    [{ contentType: 'image/png' }, '2'],
    [{ tags: { year: 2026 } }, '21'],
    [{ tags: { labels: ['y'] } }, '1'],
    [{ archiveId }, '3'],
  ] as const)
    t.equal(names(await files.list({ limit: 10, ...filter })).join(''), expected, JSON.stringify(filter))
})

t.test('concurrent merges all count, one delete wins, and purge spares a live row', async (t) => {
  const { files } = await setUp(t)
  const { id } = (await files.create(aFile()))!
  await atOnce(10, (at) => files.updateMetadata(id, { [at]: true }, true))
  t.equal(Object.keys((await files.get(id))!.tags!).length, 10)
  t.same((await files.updateMetadata(id, { only: 1 }, false))!.tags, { only: 1 })
  await files.purge(id)
  t.equal((await atOnce(5, () => files.delete(id))).filter(Boolean).length, 1)
  t.same(
    [await files.get(id), await files.updateMetadata(id, {}, true), (await files.storageKeys()).size],
    [undefined, undefined, 1],
  )
})

t.test('one of many claims of a key wins, and completing it makes one file', async (t) => {
  const { w, files, keys } = await setUp(t)
  t.equal((await atOnce(10, () => keys.claim('k'))).filter(({ claimed }) => claimed).length, 1)
  await keys.release('k')
  t.equal(await files.createForKey(aFile(), 'k'), undefined, 'a released key makes no file')
  t.ok((await keys.claim('k')).claimed)
  await t.rejects(files.createForKey(aFile({ storageKey: 'bad' }), 'k'))
  const made = (await atOnce(5, () => files.createForKey(aFile(), 'k'))).filter(Boolean)
  await keys.release('k')
  t.same([made.length, await keys.claim('k')], [1, { claimed: false, fileId: made[0]!.id }])
  await w.db.query("UPDATE idempotency_keys SET created_at = now() - interval '1 hour'")
  t.same([await keys.purge(7_200_000), await keys.purge(60_000)], [0, 1])
})

t.test('an archive has one active job, and a job one worker, which waits for no lock', async (t) => {
  const { w, jobs } = await setUp(t)
  const archiveId = randomUUID()
  const tries = await atOnce(10, () => jobs.create(archiveId, 'ann'))
  t.same([tries.filter(({ created }) => created).length, new Set(tries.map(({ job }) => job.id)).size], [1, 1])
  await atOnce(5, () => jobs.create(randomUUID(), 'ann'))
  t.equal(await jobs.countPending(), 6)

  const other = await w.client()
  await other.query('BEGIN')
  await other.query('SELECT FROM jobs WHERE archive_id = $1 FOR UPDATE', [archiveId])
  const claimed = (await atOnce(8, () => jobs.claim())).filter(Boolean)
  t.same([claimed.length, new Set(claimed.map((job) => job!.id)).size], [5, 5])
  await other.query('ROLLBACK')
  await jobs.finish((await jobs.claim())!, { status: 'done' })
  t.ok((await jobs.create(archiveId, 'ann')).created)
})

t.test('a reaped or parked job resumes, and its old worker can no longer touch it', async (t) => {
  const { w, jobs } = await setUp(t)
  await jobs.create(randomUUID(), 'ann')
  const first = { ...(await jobs.claim())!, done: 3, total: 9 }
  t.same(await jobs.heartbeat(first), { cancelRequested: false })
  t.equal(await jobs.reap(60_000), 0)
  await w.db.query("UPDATE jobs SET heartbeat_at = now() - interval '2 minutes'")
  t.equal(await jobs.reap(60_000), 1)

  const second = (await jobs.claim())!
  t.equal(await jobs.heartbeat(first), undefined)
  await jobs.park(first)
  await jobs.finish(first, { status: 'failed' })
  t.match(await jobs.get(first.id), { status: 'running', attempt: 2, done: 3 })
  await jobs.park({ ...second, done: 5 })
  t.match(await jobs.claim(), { attempt: 3, done: 5 })
})

t.test('cancelling ends a pending job, flags a running one and leaves a finished one', async (t) => {
  const { w, jobs } = await setUp(t)
  const add = async () => (await jobs.create(randomUUID(), 'ann')).job
  t.match(await jobs.requestCancel((await add()).id), { status: 'cancelled' })
  await add()
  const running = (await jobs.claim())!
  t.match(await jobs.requestCancel(running.id), { status: 'running' })
  t.same(await jobs.heartbeat(running), { cancelRequested: true })
  await jobs.finish(running, { status: 'done' })
  t.match(await jobs.requestCancel(running.id), { status: 'done' })
  await add()
  await w.db.query("UPDATE jobs SET finished_at = finished_at - interval '1 hour'")
  t.same([await jobs.purgeFinished(7_200_000), await jobs.purgeFinished(60_000), await jobs.countPending()], [0, 2, 1])
})

t.test("no method reaches another tenant's rows", async (t) => {
  const { w, files, keys, jobs, rival } = await setUp(t)
  const [live, deleted] = [(await files.create(aFile()))!, (await files.create(aFile()))!]
  await files.delete(deleted.id)
  await keys.claim('k')
  await atOnce(3, () => jobs.create(randomUUID(), 'ann'))
  await jobs.finish((await jobs.claim())!, { status: 'done' })
  const job = (await jobs.claim())!
  const everything = () =>
    Promise.all(
      ['files', 'idempotency_keys', 'jobs'].map(async (table) => (await w.db.query(`TABLE ${table} ORDER BY 2`)).rows),
    )
  const before = await everything()

  const answers = await Promise.all([
    rival.files.get(live.id),
    rival.files.list({ limit: 9 }),
    rival.files.listDeleted(9),
    rival.files.updateMetadata(live.id, { a: 1 }, true),
    rival.files.delete(live.id),
    rival.files.purge(deleted.id),
    rival.files.createForKey(aFile(), 'k'),
    rival.files.storageKeys().then(({ size }) => size),
    rival.keys.release('k'),
    rival.keys.purge(0),
    rival.jobs.get(job.id),
    rival.jobs.claim(),
    rival.jobs.countPending(),
    rival.jobs.heartbeat(job),
    rival.jobs.park(job),
    rival.jobs.finish(job, { status: 'done' }),
    rival.jobs.requestCancel(job.id),
    rival.jobs.reap(0),
    rival.jobs.purgeFinished(0),
  ])
  t.same(answers.flat().filter(Boolean), [])
  t.same(await everything(), before)
  t.ok((await rival.keys.claim('k')).claimed)
})

t.test('a sweep purges tombstones and old orphans, and spares live files and uploads under way', async (t) => {
  const { w, root, storage, files } = await setUp(t)
  const [live, deleted, orphan, uploading] = (await atOnce(4, () => storage.put('acme', Buffer.from('x')))) as [
    string,
    string,
    string,
    string,
  ]
  for (const key of [live, orphan]) utimesSync(storage.pathOf('acme', key), 0, 0)
  await files.create(aFile({ storageKey: live }))
  await files.delete((await files.create(aFile({ storageKey: deleted })))!.id)
  await atOnce(3, () => sweep(w.db, storage, 'acme'))
  t.same(readdirSync(`${root}/acme`).sort(), [live, uploading].sort())
  t.same([...(await files.storageKeys())], [live])
})
