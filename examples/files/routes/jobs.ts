import type { FastifyInstance } from 'fastify'
import { accountOf } from '../access.js'
import { found } from '../refusal.js'
import { Files } from '../repository/files.js'
import { Jobs } from '../repository/jobs.js'
import { type ById, byId, type InTenant } from './schemas.js'

export function jobRoutes(app: FastifyInstance): void {
  const reading = { preHandler: app.requireGrants('file.read'), schema: byId }
  const writing = { preHandler: app.requireGrants('file.write'), schema: byId, config: { transaction: true } }

  app.post<ById>('/files/:id/extract', writing, async (request, reply) => {
    const { params, tx } = request
    const archive = found(await new Files(tx, params.tenantId).get(params.id))
    const { created, job } = await new Jobs(tx, params.tenantId).create(archive.id, accountOf(request)!)
    // The row is the work. The event only saves the workers from waiting for their next poll.
    if (created) await app.cacheBus.publish(tx, 'job.created')
    reply.code(created ? 202 : 409)
    return job
  })

  app.get<InTenant>('/jobs', reading, async ({ params }) => ({
    pending: await new Jobs(app.pool, params.tenantId).countPending(),
  }))

  app.get<ById>('/jobs/:id', reading, async ({ params }) =>
    found(await new Jobs(app.pool, params.tenantId).get(params.id)),
  )

  app.delete<ById>('/jobs/:id', writing, async ({ params, tx }) =>
    found(await new Jobs(tx, params.tenantId).requestCancel(params.id)),
  )
}
