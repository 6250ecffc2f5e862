export * from './core.js'
export { grantCache, grantCache as default } from './fastify/plugin.js'
export type { GrantCacheOptions } from './fastify/types.js'
export type { Grants, GrantTypes } from './http/types.js'
