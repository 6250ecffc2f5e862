import Fastify, { type FastifyError, type FastifyInstance } from 'fastify'
import grantCache, { type GrantCacheOptions } from 'grant-cache'
import pg, { type Pool } from 'pg'
import { access } from './access.js'
import { Refusal } from './refusal.js'
import { fileRoutes } from './routes/files.js'
import { jobRoutes } from './routes/jobs.js'
import { memberRoutes } from './routes/members.js'
import { uploadRoute } from './routes/upload.js'
import type { Storage } from './storage.js'
import { worker } from './worker.js'

declare module 'fastify' {
  interface FastifyInstance {
    pool: Pool
    storage: Storage
  }
}

/** What Postgres refuses in a request's data is the caller's to mend. */
function explain(error: FastifyError): Error {
  if (!(error instanceof pg.DatabaseError)) return error
  if (error.code === '23503') return new Refusal(404, 'There is no such member or role.')
  if (error.constraint === 'files_tags_check') return new Refusal(413, "A file's tags may take 16 KB.")
  return error.code?.startsWith('22') ? new Refusal(400, error.message) : error
}

export async function buildApp(
  pool: Pool,
  storage: Storage,
  cacheOptions: Partial<GrantCacheOptions> = {},
): Promise<FastifyInstance> {
  const app = Fastify({ logger: { level: 'error' } })
  app.decorate('pool', pool).decorate('storage', storage)
  app.setErrorHandler<FastifyError>((error, _request, reply) => reply.send(explain(error)))
  await app.register(grantCache, { ...access, pool, ...cacheOptions })

  for (const routes of [memberRoutes, uploadRoute, fileRoutes, jobRoutes]) {
    await app.register((scope) => Promise.resolve(routes(scope)), { prefix: '/tenants/:tenantId' })
  }
  app.get('/stats', { config: { grants: false } }, () => app.grants.stats())
  worker(app)
  return app
}
