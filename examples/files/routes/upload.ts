import type { FastifyInstance } from 'fastify'
import { LARGEST_FILE, LONGEST_NAME } from '../limits.js'
import { found, Refusal } from '../refusal.js'
import { Files, type NewFile } from '../repository/files.js'
import { IdempotencyKeys } from '../repository/idempotency-keys.js'
import { anObject, aText, type InTenant } from './schemas.js'

interface Upload extends InTenant {
  Querystring: { name: string }
  Headers: { 'idempotency-key'?: string }
  Body: Buffer | undefined
}

/** In a scope of its own, where a body of any type is bytes. */
export function uploadRoute(app: FastifyInstance): void {
  app.removeAllContentTypeParsers()
  app.addContentTypeParser('*', { parseAs: 'buffer', bodyLimit: LARGEST_FILE }, (_request, bytes, done) =>
    done(null, bytes),
  )
  const schema = {
    querystring: anObject({ name: aText(LONGEST_NAME) }, ['name']),
    headers: anObject({ 'idempotency-key': aText(200), 'content-type': aText(200) }),
  }
  const guard = app.requireGrants('file.write')

  // Also before the body is read, so that a stranger cannot make the server take ten megabytes.
  app.post<Upload>('/files', { schema, onRequest: guard, preHandler: guard }, async (request, reply) => {
    const { params, headers, query, body = Buffer.alloc(0) } = request
    const [files, keys] = [new Files(app.pool, params.tenantId), new IdempotencyKeys(app.pool, params.tenantId)]
    const store = async (): Promise<NewFile> => ({
      name: query.name,
      contentType: headers['content-type']?.split(';')[0]?.trim().toLowerCase() ?? 'application/octet-stream',
      size: body.length,
      storageKey: await app.storage.put(params.tenantId, body),
    })
    const key = headers['idempotency-key']
    if (!key) return reply.code(201).send(await files.create(await store()))

    const { claimed, fileId } = await keys.claim(key)
    if (fileId) return found(await files.get(fileId))
    if (!claimed) throw new Refusal(409, 'An upload with this key is under way. Try again shortly.')
    try {
      const file = await files.createForKey(await store(), key)
      if (!file) throw new Refusal(409, 'The key expired during the upload. Try again.')
      return reply.code(201).send(file)
    } catch (error) {
      await keys.release(key)
      throw error
    }
  })
}
