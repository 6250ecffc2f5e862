// One route, authorized in one way.
import { once } from 'node:events'
import { CONTENDERS, quiet } from '../contenders.js'
import { answer, DATABASE_URL, newPool, workerSettings } from '../harness.js'
import { CHANGE_ROLE, grantOptions, readOne, subjectAt, traffic } from '../workload.js'

const { framework, name, workload } = workerSettings()
const pool = newPool()
const ours = name.startsWith('grant-cache')
let queries = 0
const read = (subject) => (queries++, readOne(pool, subject))
const subject = ({ params }) => ({ tenantId: params.tenantId, accountId: params.accountId })
// A channel for each, so that one's clears do not reach another.
const options = { pool, subject, logger: quiet, channel: `bench_${process.pid}`, ...grantOptions(read) }
const PATH = '/:tenantId/notes/:accountId'
const CONTROLS = { none: [], 'empty hook': (_request, _reply, done) => done() }
const BODY = { notes: [] }

let cache: any =
  name in CONTENDERS && !ours
    ? await CONTENDERS[name]({ pool, read, postgresUrl: DATABASE_URL })
    : { get: read, forget() {} }
const check = async (request) => {
  if (!(await cache.get(subject(request))).permissions.includes('note.read')) throw new Error('Forbidden')
}
const adopt = (grants) => {
  const forget = name.endsWith('clearing') ? () => grants.clear(pool) : (who) => grants.forget(pool, who)
  cache = { get: (who) => grants.load(who), forget }
}

async function fastifyServer() {
  const app = (await import('fastify')).default()
  if (ours) {
    await app.register((await import('../../dist/index.js')).grantCache, options)
    adopt(app.grants)
    app.post(PATH, { config: { transaction: true } }, async (request) => (await request.tx.query('SELECT 1')).rows)
  }
  app.get(PATH, { preHandler: ours ? app.requireGrants('note.read') : (CONTROLS[name] ?? check) }, () => BODY)
  return app.listen({ host: '127.0.0.1', port: 0 })
}

async function expressServer() {
  const app = (await import(framework === 'Express 4' ? 'express4' : 'express')).default()
  const guards: unknown[] = []
  if (ours) {
    const auth = (await import('../../dist/express.js')).grantCache(options)
    await auth.start()
    adopt(auth.grants)
    if (name.endsWith('app.use')) app.use(auth)
    guards.push(auth.requireGrants('note.read'))
  } else if (name !== 'none') guards.push((req, _res, next) => check(req).then(() => next(), next))
  const server = app.get(PATH, guards, (_req, res) => res.json(BODY)).listen(0, '127.0.0.1')
  await once(server, 'listening')
  return `http://127.0.0.1:${server.address().port}`
}

const url = await (framework === 'Fastify' ? fastifyServer() : expressServer())
for (let at = 0; cache.get !== read && at < workload.subjects; at += 10) {
  await Promise.all(Array.from({ length: 10 }, (_, n) => cache.get(subjectAt(workload, at + n))))
}
for (let count = 0; name.endsWith('after transactions') && count < 100; count++) {
  const { tenantId, accountId } = subjectAt(workload, 0)
  await (await fetch(`${url}/${tenantId}/notes/${accountId}`, { method: 'POST' })).text()
}

const changed = traffic(workload, 1000)
let changing: NodeJS.Timeout | undefined
let since = process.cpuUsage()
answer(
  {
    begin(changesASecond) {
      queries = 0
      since = process.cpuUsage()
      const change = async (who) => pool.query(CHANGE_ROLE, [who.tenantId, who.accountId]).then(() => cache.forget(who))
      if (changesASecond)
        changing = setInterval(() => void change(changed.pop() ?? subjectAt(workload, 0)), 1000 / changesASecond)
    },
    end() {
      clearInterval(changing)
      const { user, system } = process.cpuUsage(since)
      return { queries, cpu: user + system }
    },
  },
  { url },
)
