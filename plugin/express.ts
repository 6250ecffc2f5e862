export * from './core.js'
export { grantCache, grantCache as default } from './express/middleware.js'
export type { GrantCache, GrantCacheOptions } from './express/types.js'
export type { Grants, GrantTypes } from './http/types.js'
