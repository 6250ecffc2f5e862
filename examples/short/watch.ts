// Bob's WebSocket is closed when a statement that knows nothing of the cache takes his role away.
import { once } from 'node:events'
import websocket from '@fastify/websocket'
import Fastify from 'fastify'
import grantCache from 'grant-cache'
import pg from 'pg'
import WebSocket from 'ws'
import { loadGrants, SET_ROLE } from '../roles.js'

const pool = new pg.Pool({ connectionString: process.env.DATABASE_URL })
const app = Fastify()
await app.register(websocket)
await app.register(grantCache, {
  pool,
  subject: ({ params, headers }) => ({ tenantId: params.tenantId, accountId: headers['x-account']?.toString() }),
  load: loadGrants,
})
await pool.query(
  app.grants.triggerSql({ table: 'memberships', match: { tenantId: 'tenant_id', accountId: 'account_id' } }),
)

app.get('/:tenantId/live', { websocket: true, preHandler: app.requireGrants('note.read') }, (socket, request) => {
  request.closeWhenRevoked(socket, 'note.read')
  socket.send('Welcome')
})

const url = await app.listen({ host: '127.0.0.1', port: 0 })
const bobsSocket = new WebSocket(`${url}/acme/live`, { headers: { 'x-account': 'bob' } })
console.log(String((await once(bobsSocket, 'message'))[0]))

const [closed] = await Promise.all([once(bobsSocket, 'close'), pool.query(SET_ROLE, ['acme', 'bob', 'suspended'])])
console.log(`Closed: ${closed.join(' ')}`)
await app.close()
await pool.end()
