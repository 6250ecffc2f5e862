// One process of a fleet: it reports a member's role, and changes it in a transaction route.
import pg from 'pg'
import { FRAMEWORKS, MIDDLEWARE } from '../support/apps.js'
import { bob, SET_ROLE } from '../support/roles.js'

const { FRAMEWORK, POOL, LISTENER, CHANNEL, SKIP_SETTLING } = process.env
const pool = new pg.Pool({ connectionString: POOL })
const app = await FRAMEWORKS[FRAMEWORK!](
  { ...MIDDLEWARE, pool, listener: LISTENER, channel: CHANNEL, lease: 1000 },
  {
    '/role': { handle: (request, response) => response.json(request.grants) },
    '/hits': { handle: (_request, response) => response.json({ hits: app.grants.stats().hits }) },
    '/promote': {
      transaction: true,
      async handle(request, response) {
        await request.tx.query(SET_ROLE, [bob.tenantId, bob.accountId, request.query.role])
        await request.forgetGrants(bob)
        response.json({})
      },
    },
  },
)
if (SKIP_SETTLING) app.bus.settle = async () => {}
console.log(app.url)
process.once('SIGTERM', () => void app.close().then(() => pool.end()))
