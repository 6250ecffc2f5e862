// A script or serverless function never starts its bus. It settles by waiting for one lease.
import { Bus, Keyed } from 'grant-cache/core'
import pg from 'pg'
import { SET_ROLE } from '../roles.js'

const pool = new pg.Pool({ connectionString: process.env.DATABASE_URL })
const bus = new Bus({ pool })
const grants = new Keyed({ bus, topic: 'grants', key: ['tenantId', 'accountId'] })

await bus.transaction(async (tx) => {
  await tx.query(SET_ROLE, ['acme', 'bob', 'suspended'])
  await grants.forget(tx, { tenantId: 'acme', accountId: 'bob' })
})
console.log('No replica serves the old role now.')
await pool.end()
