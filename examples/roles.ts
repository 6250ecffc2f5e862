import type { Grants, Key, LoaderTools } from 'grant-cache'

export const SET_ROLE = 'UPDATE memberships SET role_id = $3 WHERE tenant_id = $1 AND account_id = $2'

/** The quickstart's loader, for the examples that are about something else. */
export async function loadGrants(
  { tenantId, accountId }: Key<'tenantId' | 'accountId'>,
  { db }: LoaderTools,
): Promise<Grants | null> {
  const { rows } = await db.query<{ permissions: string[] }>(
    `SELECT array(SELECT permission FROM role_permissions p WHERE p.role_id = m.role_id) AS permissions
     FROM memberships m WHERE tenant_id = $1 AND account_id = $2`,
    [tenantId, accountId],
  )
  return rows[0] ?? null
}
