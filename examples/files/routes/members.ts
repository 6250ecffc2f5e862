import type { FastifyInstance } from 'fastify'
import { type Permission, PERMISSIONS } from '../access.js'
import { found } from '../refusal.js'
import { anObject, aText, type InTenant } from './schemas.js'

type Params = Record<'tenantId' | 'accountId' | 'roleId', string>

export function memberRoutes(app: FastifyInstance): void {
  const preHandler = app.requireGrants('member.manage')
  const params = anObject({ accountId: aText(100), roleId: aText(100) })
  const changing = (body?: object) => ({
    preHandler,
    config: { transaction: true },
    schema: { params, ...(body && { body }) },
  })

  app.get<InTenant>('/members', { preHandler }, async ({ params }) => {
    const sql = 'SELECT account_id AS "accountId", name FROM members WHERE tenant_id = $1 ORDER BY account_id'
    return (await app.pool.query<object>(sql, [params.tenantId])).rows
  })

  // A member with no role has no grants to withdraw, and non-members are not cached.
  app.put<{ Params: Params; Body: { name: string } }>(
    '/members/:accountId',
    changing(anObject({ name: aText(200) }, ['name'])),
    async (request) => {
      const { tenantId, accountId } = request.params
      const sql = 'INSERT INTO members VALUES ($1, $2, $3) ON CONFLICT (tenant_id, account_id) DO UPDATE SET name = $3'
      await request.tx.query(sql, [tenantId, accountId, request.body.name])
      return {}
    },
  )

  app.delete<{ Params: Params }>('/members/:accountId', changing(), async (request) => {
    const { tenantId, accountId } = request.params
    const sql = 'DELETE FROM members WHERE tenant_id = $1 AND account_id = $2 RETURNING name'
    found((await request.tx.query(sql, [tenantId, accountId])).rows[0])
    await request.forgetGrants({ tenantId, accountId })
    return {}
  })

  app.put<{ Params: Params; Body: { expiresAt?: string } }>(
    '/members/:accountId/roles/:roleId',
    changing(anObject({ expiresAt: { type: 'string', format: 'date-time' } })),
    async (request) => {
      const { tenantId, accountId, roleId } = request.params
      await request.tx.query(
        'INSERT INTO assignments VALUES ($1, $2, $3, $4) ON CONFLICT (tenant_id, account_id, role_id) DO UPDATE SET expires_at = $4',
        [tenantId, accountId, roleId, request.body.expiresAt],
      )
      await request.forgetGrants({ tenantId, accountId })
      return {}
    },
  )

  app.delete<{ Params: Params }>('/members/:accountId/roles/:roleId', changing(), async (request) => {
    const { tenantId, accountId, roleId } = request.params
    const sql = 'DELETE FROM assignments WHERE tenant_id = $1 AND account_id = $2 AND role_id = $3 RETURNING role_id'
    found((await request.tx.query(sql, [tenantId, accountId, roleId])).rows[0])
    await request.forgetGrants({ tenantId, accountId })
    return {}
  })

  app.put<{ Params: Params; Body: { permissions: Permission[] } }>(
    '/roles/:roleId',
    changing(
      anObject({ permissions: { type: 'array', uniqueItems: true, items: { enum: PERMISSIONS } } }, ['permissions']),
    ),
    async (request) => {
      const { tenantId, roleId } = request.params
      const sql = 'INSERT INTO roles VALUES ($1, $2, $3) ON CONFLICT (tenant_id, id) DO UPDATE SET permissions = $3'
      await request.tx.query(sql, [tenantId, roleId, request.body.permissions])
      // Everybody who holds the role, without knowing who they are.
      await request.forgetGrants({ tenantId, roleId })
      return {}
    },
  )
}
