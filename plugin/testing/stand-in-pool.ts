import { EventEmitter } from 'node:events'
import pg, { type Pool } from 'pg'

export type Statement = string | { readonly text: string }
export type Run = (statement: Statement, values?: unknown[]) => Promise<unknown>
export type Control = 'BEGIN' | 'COMMIT' | 'ROLLBACK'

export const textOf = (statement: Statement): string => (typeof statement === 'string' ? statement : statement.text)

/** Whether a statement begins or ends a transaction. This package's COMMIT comes after other statements. */
export function controlOf(statement: Statement): Control | undefined {
  const text = textOf(statement).trim().replace(/;$/, '')
  if (/^(BEGIN|START TRANSACTION)\b[^;]*$/i.test(text)) return 'BEGIN'
  if (/^(SET CONSTRAINTS .*; )?COMMIT$/i.test(text)) return 'COMMIT'
  return /^ROLLBACK$/i.test(text) ? 'ROLLBACK' : undefined
}

/** As much of a pg pool as apps and query builders use. `borrow` gives the `query` of one borrower. */
export function standInPool(borrow: () => Run): Pool {
  const connect = (): Promise<object> => {
    const query = borrow()
    return Promise.resolve(
      Object.assign(new EventEmitter(), { query, release: () => void query('ROLLBACK').catch(() => {}) }),
    )
  }
  const query: Run = (statement, values) => borrow()(statement, values)
  const pool = Object.assign(Object.create(pg.Pool.prototype) as Pool, { connect, query, end: () => Promise.resolve() })
  // Drizzle tells a pool from a client by its class.
  return Object.assign(pool, { Client: pg.Client, options: {} })
}
