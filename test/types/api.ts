// Compiled and never run. Each expected error fails the compilation if it goes away.
import { requestContext } from '@fastify/request-context'
import express from 'express'
import Fastify from 'fastify'
import grantCache, { Keyed } from 'grant-cache'
import { grantCache as forExpress } from 'grant-cache/express'
import pg from 'pg'

declare module 'grant-cache' {
  interface GrantTypes {
    grants: { permissions: ('note.read' | 'note.edit')[]; plan: string }
    key: 'projectId' | 'actorId'
    tags: 'roleId'
  }
}

const pool = new pg.Pool()
const app = Fastify()
const load = () => ({ permissions: [], plan: 'free' })

await app.register(grantCache, {
  pool,
  key: ['projectId', 'actorId'],
  load,
  subject: ({ params }) => ({ projectId: params.id, actorId: 7 }),
})
// @ts-expect-error a part is missing
forExpress({ pool, load, subject: () => ({ projectId: 1 }) })
// @ts-expect-error the loader's value lacks `plan`
forExpress({ pool, load: () => ({ permissions: [] }), subject: () => null })

app.get(
  '/',
  { preHandler: app.requireGrants('note.read'), config: { transaction: { isolation: 'serializable' } } },
  async (request) => {
    const { rows } = await request.tx.query<{ id: number }>('SELECT 1 AS id')
    await requestContext.get('tx')?.query('SELECT 1')
    await request.forgetGrants([{ roleId: rows[0]!.id }, { projectId: 1, actorId: 2n }])
    // @ts-expect-error a misspelt name
    await request.forgetGrants({ rolId: 1 })
    // @ts-expect-error a misspelt name beside a right one
    await request.forgetGrants({ projectId: 1, actrId: 1 })
    // @ts-expect-error an empty match
    await request.forgetGrants({})
    // @ts-expect-error grants may be null
    void request.grants.plan
    return request.grants?.plan satisfies string | undefined
  },
)
// @ts-expect-error a misspelt permission
app.requireGrants('note.raed')
// @ts-expect-error not a transaction's option
app.get('/', { config: { transaction: 'yes' } }, () => '')
// @ts-expect-error a misspelt name
app.grants.triggerSql({ table: 'members', match: { actrId: 'actor_id' } })

const auth = forExpress({ pool, load, subject: () => null })
express().get(
  '/:id',
  auth.requireGrants(({ plan }) => plan === 'paid'),
  auth.transaction(async (req, res) => {
    // @ts-expect-error a misspelt name
    await req.forgetGrants({ rolId: 1 })
    res.json(req.grants?.plan satisfies string | undefined)
  }),
)

const sessions = new Keyed({ key: ['id'], tags: ['userId'], load: ({ id }, { tag }) => (tag({ userId: 1 }), { id }) })
void ((await sessions.load({ id: 1 })) satisfies { id: unknown })
// @ts-expect-error a string where keys are records
sessions.drop('id')
// @ts-expect-error an undeclared tag
new Keyed({ tags: ['userId'], load: (_key, { tag }) => tag({ usrId: 1 }) })
