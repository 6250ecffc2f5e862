import { once } from 'node:events'
import { setTimeout as delay } from 'node:timers/promises'
import express from 'express'
import Fastify from 'fastify'
import { grantCache as forExpress } from '../../dist/express.js'
import { grantCache } from '../../dist/index.js'
import { quiet } from '../contenders.js'
import { interleave, median, newPool, quantile, ratio, sized, startWorker, table, timed } from '../harness.js'
import { CHANGE_ROLE, createTables, grantOptions, readOne, USUAL } from '../workload.js'

const LEASE = 2000

/** Each way to revoke, beside the same work with a NOTIFY that nobody waits for. */
async function writer(subjects) {
  const pool = newPool()
  const options = { pool, logger: quiet, subject: () => undefined, ...grantOptions((key) => readOne(pool, key)) }
  const app = Fastify()
  await app.register(grantCache, options)
  let turn = 0
  const change = async (db, forget) => {
    const subject = subjects[turn++ % subjects.length]
    await db.query(CHANGE_ROLE, [subject.tenantId, subject.accountId])
    await forget(subject)
    return {}
  }
  const notifyOnly = async () => {
    const client = await pool.connect()
    const payload = (subject) => JSON.stringify({ v: 1, kind: 'forget', topic: 'grants', matches: [subject] })
    await client.query('BEGIN')
    await change(client, (subject) => client.query("SELECT pg_notify('grant_cache', $1)", [payload(subject)]))
    await client.query('COMMIT')
    client.release()
    return {}
  }
  app.post('/notify', notifyOnly)
  app.post('/transaction', { config: { transaction: true } }, (request) =>
    change(request.tx, (subject) => request.forgetGrants(subject)),
  )
  app.post('/pool', (request) => change(pool, (subject) => request.forgetGrants(subject)))
  const url = await app.listen({ host: '127.0.0.1', port: 0 })

  const auth = forExpress({ ...options, pool: undefined, logger: undefined, bus: app.cacheBus, topic: 'express' })
  const server = express()
    .post('/notify', async (_req, res) => void res.json(await notifyOnly()))
    .post(
      '/transaction',
      auth.transaction(async (req, res) => void res.json(await change(req.tx, (subject) => req.forgetGrants(subject)))),
    )
    .listen(0, '127.0.0.1')
  await once(server, 'listening')
  const expressUrl = `http://127.0.0.1:${(server.address() as any).port}`

  const post = (address: string) => async () => (await fetch(address, { method: 'POST' })).text()
  const settled = () => app.cacheBus.transaction((tx) => change(tx, (subject) => app.grants.forget(tx, subject)))
  return {
    ways: {
      'bus.transaction': { settled, notifyOnly },
      'Fastify transaction route': { settled: post(`${url}/transaction`), notifyOnly: post(`${url}/notify`) },
      'Fastify forgetGrants alone': { settled: post(`${url}/pool`), notifyOnly: post(`${url}/notify`) },
      'Express transaction route': {
        settled: post(`${expressUrl}/transaction`),
        notifyOnly: post(`${expressUrl}/notify`),
      },
    },
    close: () => (server.close(), app.close().then(() => pool.end())),
  }
}

export async function revoke(db) {
  const { ways, close } = await writer(await createTables(db, { ...USUAL, subjects: sized(10_000, 100) }))
  const holders: any[] = []
  const latencies: unknown[][] = []
  const throughputs: unknown[][] = []
  const KINDS = ['settled', 'notifyOnly']

  for (const processes of sized([2, 8, 32], [2])) {
    while (holders.length < processes - 1) holders.push(await startWorker('holder', {}))
    await delay(LEASE)
    for (const [way, run] of Object.entries(ways).slice(0, processes === 2 ? undefined : 1)) {
      const results = await interleave(KINDS, 9, async (kind) => {
        const times: number[] = []
        while (times.length < sized(processes === 2 ? 400 : 100, 3)) times.push(await timed(run[kind]))
        return times
      })
      const [ours, theirs] = KINDS.map((kind) => results[kind].map(median)) as [number[], number[]]
      latencies.push([
        processes,
        way,
        median(theirs),
        median(ours),
        quantile(results.settled.flat(), 0.99),
        ratio(ours, theirs),
      ])
    }

    const each = sized(processes === 2 ? 40 : 10, 1)
    const { settled, notifyOnly } = await interleave(KINDS, 9, async (kind) => {
      const lane = async () => {
        for (let count = 0; count < each; count++) await ways['bus.transaction'][kind]()
      }
      return (50 * each * 1000) / (await timed(() => Promise.all(Array.from({ length: 50 }, lane))))
    })
    throughputs.push([processes, median(notifyOnly), median(settled), ratio(settled, notifyOnly)])
  }
  await Promise.all([close(), ...holders.map(({ stop }) => stop())])
  table(
    'One revocation, in ms',
    ['processes', 'through', 'NOTIFY only, p50', 'settled, p50', 'settled, p99', 'ratio of p50s'],
    latencies,
  )
  table('50 concurrent revocations, a second', ['processes', 'NOTIFY only', 'settled', 'share'], throughputs)
}
