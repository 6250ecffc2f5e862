// A worker is restarted, and has Bob's grants before it is asked for them.
import { Bus, Keyed, PostgresRememberStore } from 'grant-cache/core'
import pg from 'pg'
import { loadGrants } from '../roles.js'

const pool = new pg.Pool({ connectionString: process.env.DATABASE_URL })

for (const run of ['First', 'Second']) {
  const bus = new Bus({ pool })
  const remember = new PostgresRememberStore({ pool })
  const grants = new Keyed({ bus, topic: 'grants', key: ['tenantId', 'accountId'], load: loadGrants, remember })
  await bus.start()
  await grants.warmed

  console.log(`${run} run: starts with ${grants.size} in memory`)
  await grants.load({ tenantId: 'acme', accountId: 'bob' })
  await bus.close()
}
await pool.end()
