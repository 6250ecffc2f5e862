import type { Pool } from 'pg'
import { GrantCacheError } from '../support/errors.js'
import { describe, hasMethods } from '../support/options.js'
import type { Queryable } from './queryable.js'

export const HANDLES = "a pg pool or client, or anything with pg's query()"

export function isPgPool(handle: unknown): handle is Pool {
  return hasMethods(handle, 'connect', 'query', 'Client') && 'options' in (handle as object)
}

export function isHandle(handle: unknown): boolean {
  return hasMethods(handle, 'query')
}

export function toQueryable(handle: unknown): Queryable {
  if (isHandle(handle)) return handle as Queryable
  throw new GrantCacheError('GRANT_CACHE_BAD_HANDLE', `Expected ${HANDLES}, but got ${describe(handle)}.`)
}
