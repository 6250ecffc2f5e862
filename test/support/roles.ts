export const ROLES_SCHEMA = `
  CREATE TABLE role_permissions (role_id text, permission text, PRIMARY KEY (role_id, permission));
  CREATE TABLE memberships (tenant_id text, account_id text, role_id text NOT NULL, PRIMARY KEY (tenant_id, account_id));
  INSERT INTO role_permissions VALUES ('admin', 'note.read'), ('admin', 'member.edit'), ('reader', 'note.read');
  INSERT INTO memberships VALUES ('acme', 'ann', 'admin'), ('acme', 'bob', 'reader')`

export const SET_ROLE = 'UPDATE memberships SET role_id = $3 WHERE tenant_id = $1 AND account_id = $2'

export const ann = { tenantId: 'acme', accountId: 'ann' }
export const bob = { tenantId: 'acme', accountId: 'bob' }

export async function loadGrants({ tenantId, accountId }, { db, tag }) {
  const { rows } = await db.query(
    `SELECT role_id, permission FROM memberships LEFT JOIN role_permissions USING (role_id)
     WHERE tenant_id = $1 AND account_id = $2 ORDER BY permission`,
    [tenantId, accountId],
  )
  if (rows.length === 0) return null
  tag({ roleId: rows[0].role_id })
  return { role: rows[0].role_id, permissions: rows.flatMap((row) => row.permission ?? []) }
}

export const GRANTS = { key: ['tenantId', 'accountId'], tags: ['roleId'], load: loadGrants }

export const subjectFromHeaders = ({ headers }) => ({ tenantId: headers['x-tenant'], accountId: headers['x-account'] })
export const as = ({ tenantId, accountId }) => ({ 'x-tenant': tenantId, 'x-account': accountId })
