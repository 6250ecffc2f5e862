import { dropTriggerSql, triggerSql } from '../../dist/core.js'
import { interleave, median, ratio, sized, table, timed } from '../harness.js'
import { CHANGE_ROLE, createTables, USUAL } from '../workload.js'

const PLAIN = { table: 'memberships', match: { tenantId: 'tenant_id', accountId: 'account_id' } }
const RULES = { none: undefined, triggers: PLAIN, columns: { ...PLAIN, columns: ['role_id'] } }

export async function triggers(db) {
  const subjects = await createTables(db, { ...USUAL, subjects: sized(100_000, 300) })
  const client = await db.connect()
  const updates = {
    async 'one role'() {
      const times: number[] = []
      for (const { tenantId, accountId } of subjects.slice(0, 300))
        times.push(await timed(() => client.query(CHANGE_ROLE, [tenantId, accountId])))
      return median(times)
    },
    '100,000 roles': () => timed(() => client.query('UPDATE memberships SET role_id = (role_id + 1) % 300')),
    '100,000 rows, another column': () => timed(() => client.query('UPDATE memberships SET last_seen = 1')),
  }
  const rows: unknown[][] = []
  for (const [what, update] of Object.entries(updates)) {
    const { none, triggers, columns } = await interleave(Object.keys(RULES), 9, async (name) => {
      await client.query(RULES[name] ? triggerSql(RULES[name]) : dropTriggerSql(PLAIN))
      await client.query('VACUUM FULL memberships')
      return update()
    })
    rows.push([what, median(none), ratio(triggers, none), ratio(columns, none)])
  }
  client.release()
  table('An update with triggers', ['update', 'ms without', 'with triggers', 'with `columns`'], rows)
}
