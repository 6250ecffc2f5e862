import express from 'express'
import { grantCache } from 'grant-cache/express'
import type { AddressInfo } from 'node:net'
import knex from 'knex'

const db = knex({ client: 'pg', connection: process.env.DATABASE_URL })

const auth = grantCache({
  pool: db,
  listener: process.env.DATABASE_URL,
  // A stand-in for sign-in: it believes a header.
  subject: (req) => ({ tenantId: req.params.tenantId, accountId: req.get('x-account') }),
  async load({ tenantId, accountId }) {
    const permissions = await db('memberships')
      .join('role_permissions', 'role_permissions.role_id', 'memberships.role_id')
      .where({ tenant_id: tenantId, account_id: accountId })
      .pluck<string[]>('permission')
    return permissions.length > 0 ? { permissions } : null
  },
})
await auth.start()

const app = express()

app.get('/:tenantId/notes', auth.requireGrants('note.read'), (req, res) => void res.json(req.grants))

app.put('/:tenantId/members/:accountId/role/:role', auth.requireGrants('member.edit'), async (req, res) => {
  const { tenantId, accountId, role } = req.params
  await db.transaction(async (tx) => {
    await tx('memberships').where({ tenant_id: tenantId, account_id: accountId }).update({ role_id: role })
    await req.forgetGrants({ tenantId, accountId }, { tx })
  })
  res.json({ role })
})

const server = app.listen(Number(process.env.PORT ?? 3000), '127.0.0.1', () =>
  console.log(`http://127.0.0.1:${(server.address() as AddressInfo).port}`),
)
process.once('SIGTERM', () => server.close(() => void auth.close().then(() => db.destroy())))
