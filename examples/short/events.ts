// An event is delivered when its transaction commits, and never if that rolls back.
import { Bus } from 'grant-cache/core'
import pg from 'pg'
import { SET_ROLE } from '../roles.js'

const pool = new pg.Pool({ connectionString: process.env.DATABASE_URL })
const bus = new Bus({ pool })
await bus.start()

const subscriber = bus.subscriber({ onMissed: (reason) => console.log(`Catch up from the table: ${reason}`) })
subscriber.onPattern('member.*', ({ name, payload }) => console.log(`Handled ${name} for ${String(payload)}`))
await subscriber.start()
const suspensions = bus.subscribe('member.suspended')
await suspensions.ready

const suspend = (accountId: string): Promise<void> =>
  bus.transaction(async (tx) => {
    await tx.query(SET_ROLE, ['acme', accountId, 'suspended'])
    await bus.publish(tx, 'member.suspended', accountId)
    if (accountId === 'ann') throw new Error('The last admin stays')
  })
await suspend('ann').catch((error: Error) => console.log(`Rolled back: ${error.message}`))
await suspend('bob')

for await (const { payload } of suspensions) if (payload === 'bob') break
// It lets the subscriber finish first.
await bus.close()
await pool.end()
