import { createReadStream } from 'node:fs'
import type { FastifyInstance } from 'fastify'
import { RowCache } from 'grant-cache'
import { LONGEST_PAGE } from '../limits.js'
import { found, Refusal } from '../refusal.js'
import { type FileFilter, Files, type StoredFile } from '../repository/files.js'
import { anObject, aText, aUuid, type ById, byId, type InTenant } from './schemas.js'

const FILTER = anObject({
  contentType: aText(200),
  tags: aText(2000),
  archiveId: aUuid,
  includeDeleted: { type: 'boolean' },
  before: aUuid,
  limit: { type: 'integer', minimum: 1, maximum: LONGEST_PAGE, default: 50 },
})

function parseTags(text = '{}'): object {
  try {
    const tags: unknown = JSON.parse(text)
    if (tags?.constructor === Object) return tags
  } catch {
    // Refused below, as is JSON of another kind.
  }
  throw new Refusal(400, 'tags must be a JSON object, such as {"year":2026}.')
}

export function fileRoutes(app: FastifyInstance): void {
  const rows = new RowCache<StoredFile | undefined, 'tenantId' | 'id'>({
    bus: app.cacheBus,
    topic: 'files',
    key: ['tenantId', 'id'],
  })
  const get = async ({ tenantId, id }: ById['Params']): Promise<StoredFile> =>
    found(await rows.load({ tenantId, id }, (_key, { db }) => new Files(db, tenantId).get(id)))
  const reading = { preHandler: app.requireGrants('file.read'), schema: byId }
  const writing = { preHandler: app.requireGrants('file.write'), schema: byId, config: { transaction: true } }

  app.get<InTenant & { Querystring: Omit<FileFilter, 'tags'> & { tags?: string } }>(
    '/files',
    { ...reading, schema: { querystring: FILTER } },
    async ({ params, query }) => {
      const files = await new Files(app.pool, params.tenantId).list({ ...query, tags: parseTags(query.tags) })
      return { files, before: files[query.limit - 1]?.id }
    },
  )

  app.get<ById>('/files/:id', reading, ({ params }) => get(params))

  app.get<ById>('/files/:id/content', reading, async ({ params }, reply) => {
    const { contentType, storageKey } = await get(params)
    // As a download, so that an uploaded page never runs on this origin.
    reply.headers({
      'content-type': contentType,
      'content-disposition': 'attachment',
      'x-content-type-options': 'nosniff',
    })
    return createReadStream(app.storage.pathOf(params.tenantId, storageKey))
  })

  app.route<ById & { Body: Record<string, unknown> }>({
    ...writing,
    method: ['PATCH', 'PUT'],
    url: '/files/:id/tags',
    schema: { ...byId, body: { type: 'object' } },
    async handler({ params: { tenantId, id }, tx, body, method }) {
      const file = found(await new Files(tx, tenantId).updateMetadata(id, body, method === 'PATCH'))
      await rows.forget({ tenantId, id })
      return file
    },
  })

  app.delete<ById>('/files/:id', writing, async ({ params: { tenantId, id }, tx }) => {
    const file = found(await new Files(tx, tenantId).delete(id))
    await rows.forget({ tenantId, id })
    return file
  })
}
