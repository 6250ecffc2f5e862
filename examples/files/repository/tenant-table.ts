import type { Queryable } from 'grant-cache'

/** One tenant's part of a table. Every statement gets the tenant as `$1`. */
export abstract class TenantTable<Row extends object> {
  constructor(
    private readonly db: Queryable,
    readonly tenantId: string,
  ) {}

  protected async all<Result extends object = Row>(sql: string, ...values: unknown[]): Promise<Result[]> {
    return (await this.db.query<Result>(sql, [this.tenantId, ...values])).rows
  }

  protected async one<Result extends object = Row>(sql: string, ...values: unknown[]): Promise<Result | undefined> {
    return (await this.all<Result>(sql, ...values))[0]
  }
}

/** On the database's clock, which stamped the rows. */
export const ago = (milliseconds: string): string => `now() - ${milliseconds} * interval '1 millisecond'`

export async function tenantIds(db: Queryable): Promise<string[]> {
  return (await db.query<{ id: string }>('SELECT id FROM tenants')).rows.map(({ id }) => id)
}
