import type { FastifyRequest } from 'fastify'
import type { GrantCacheOptions } from 'grant-cache'

export const PERMISSIONS = ['file.read', 'file.write', 'member.manage'] as const
export type Permission = (typeof PERMISSIONS)[number]

declare module 'grant-cache' {
  interface GrantTypes {
    grants: { readonly permissions: readonly Permission[] }
    tags: 'roleId'
  }
}

/** A STAND-IN for sign-in: it believes whatever the `x-account` header says. */
export const accountOf = (request: FastifyRequest): string | undefined => request.headers['x-account']?.toString()

interface Assignment {
  roleId: string | null
  permissions: Permission[] | null
  expiresAt: Date | null
}

export const access: GrantCacheOptions = {
  subject: (request) => ({ tenantId: request.params.tenantId, accountId: accountOf(request) }),
  tags: ['roleId'],
  async load({ tenantId, accountId }, { db, tag, expireAt }) {
    const { rows } = await db.query<Assignment>(
      `SELECT r.id AS "roleId", r.permissions, a.expires_at AS "expiresAt" FROM members m
       LEFT JOIN assignments a ON (a.tenant_id, a.account_id) = (m.tenant_id, m.account_id) AND coalesce(a.expires_at > now(), true)
       LEFT JOIN roles r ON (r.tenant_id, r.id) = (a.tenant_id, a.role_id)
       WHERE m.tenant_id = $1 AND m.account_id = $2`,
      [tenantId, accountId],
    )
    if (rows.length === 0) return null
    tag({ roleId: rows.map((row) => row.roleId) })
    for (const { expiresAt } of rows) expireAt(expiresAt)
    return { permissions: [...new Set(rows.flatMap((row) => row.permissions ?? []))].sort() }
  },
}
