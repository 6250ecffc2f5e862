import { PEERS } from '../contenders.js'
import { interleave, median, ratio, sized, startWorker, table } from '../harness.js'
import { createTables, describe, traffic, USUAL, type Workload } from '../workload.js'
import { wrk } from '../wrk.js'

async function race(db, framework: string, names: string[], changes: Partial<Workload>, changesASecond = 0) {
  const workload = { ...USUAL, ...sized(changes, { subjects: 100 }) }
  await createTables(db, workload)
  const paths = traffic(workload, 50_000).map(({ tenantId, accountId }) => `/${tenantId}/notes/${accountId}`)
  const results = Object.fromEntries(names.map((name) => [name, [] as object[]]))
  // A process keeps its luck with the compiler for life, so each contender gets several.
  for (let generation = 0; generation < sized(4, 1); generation++) {
    const started = await Promise.all(names.map((name) => startWorker('server', { framework, name, workload })))
    const rounds = await interleave(names, 4, async (name) => {
      const { ask, ready } = started[names.indexOf(name)]
      await ask('begin', changesASecond)
      const { requests, seconds, p99 } = await wrk(ready.url, paths)
      const { cpu, queries } = await ask('end')
      return { rate: requests / seconds, cpu: cpu / requests, p99, queries: (1000 * queries) / requests }
    })
    for (const name of names) results[name].push(...rounds[name])
    await Promise.all(started.map(({ stop }) => stop()))
  }
  return {
    label: `${framework}, ${describe(workload)}`,
    of: (name: string, field: string) => results[name].map((result) => result[field] as number),
  }
}

async function routes(db, title: string, races: [string, string[], Partial<Workload>][]) {
  const rows: unknown[][] = []
  for (const [framework, names, changes] of races) {
    const { label, of } = await race(db, framework, ['none', ...names], changes)
    for (const name of ['none', ...names]) {
      rows.push([
        name === 'none' ? label : '',
        name,
        median(of(name, 'rate')),
        ratio(of(name, 'rate'), of('none', 'rate')),
        median(of(name, 'cpu')),
      ])
    }
  }
  table(title, ['route', 'authorization', 'requests a second', 'share of none', 'CPU µs a request'], rows)
}

export const fastify = (db) =>
  routes(db, 'A warm guarded Fastify route', [
    ['Fastify', ['empty hook', 'grant-cache', 'grant-cache after transactions', ...sized(PEERS, []), 'the join'], {}],
    ...sized<any>(
      [
        ['Fastify', ['grant-cache'], { subjects: 100, permissions: 3, ids: 'integer' }],
        ['Fastify', ['grant-cache'], { subjects: 100_000, permissions: 500, traffic: 'skewed' }],
      ],
      [],
    ),
  ])

export const express = (db) =>
  routes(db, 'A warm guarded Express route', [
    ['Express 5', sized(['grant-cache', 'grant-cache and app.use', 'lru-cache', 'the join'], ['grant-cache']), {}],
    ...sized<any>([['Express 4', ['grant-cache'], { subjects: 100, permissions: 3, ids: 'integer' }]], []),
  ])

export async function churn(db) {
  const names = ['grant-cache', 'grant-cache clearing', ...PEERS]
  const { label, of } = await race(db, 'Fastify', names, { traffic: 'skewed' }, 10)
  table(
    `Ten role changes a second (${label})`,
    ['cache', 'queries in 1,000 requests', 'p99 ms', 'our p99 as a share of this'],
    names.map((name) => [
      name,
      median(of(name, 'queries')),
      median(of(name, 'p99')),
      ratio(of('grant-cache', 'p99'), of(name, 'p99')),
    ]),
  )
}
