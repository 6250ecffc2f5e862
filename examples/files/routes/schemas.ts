export const anObject = (properties: Record<string, object>, required: string[] = []): object => ({
  type: 'object',
  properties,
  required,
})

export const aText = (maxLength: number): object => ({
  type: 'string',
  minLength: 1,
  maxLength,
  pattern: '^[^\\u0000]*$',
})
export const aUuid = { type: 'string', format: 'uuid' }

export interface InTenant {
  Params: { tenantId: string }
}
export interface ById {
  Params: { tenantId: string; id: string }
}
export const byId = { params: anObject({ id: aUuid }) }
