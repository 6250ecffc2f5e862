import { existsSync } from 'node:fs'
import { createRequire } from 'node:module'
import { sql as drizzleSql } from 'drizzle-orm'
import { drizzle } from 'drizzle-orm/node-postgres'
import knex from 'knex'
import { Kysely, PostgresDialect, sql as kyselySql } from 'kysely'
import postgres from 'postgres'
import { DataSource } from 'typeorm'

const PRISMA = new URL('../prisma/', import.meta.url)

export const needsLibrary = (name: string) => ({
  skip:
    name === 'Prisma' &&
    !existsSync(new URL('node_modules/.prisma', PRISMA)) &&
    'Install it with: npm run setup:prisma',
})

/** Each library's instance, and how it runs a statement, a transaction and a nested one. */
export const LIBRARIES = {
  pg(w) {
    const db = w.pool()
    const within = async (client, [begin, commit, rollback], work) => {
      await client.query(begin)
      try {
        await work(client)
        await client.query(commit)
      } catch (error) {
        await client.query(rollback)
        throw error
      }
    }
    return {
      db,
      run: (tx, sql) => tx.query(sql),
      async transaction(work) {
        const client = await db.connect()
        await within(client, ['BEGIN', 'COMMIT', 'ROLLBACK'], work).finally(() => client.release())
      },
      nested: (tx, work) => within(tx, ['SAVEPOINT s', 'RELEASE s', 'ROLLBACK TO s'], work),
    }
  },
  Knex(w) {
    const db = knex({ client: 'pg', connection: w.url })
    w.defer(() => db.destroy())
    return {
      db,
      run: (tx, sql) => tx.raw(sql),
      transaction: (work) => db.transaction(work),
      nested: (tx, work) => tx.transaction(work),
    }
  },
  Kysely(w) {
    const db = new Kysely({ dialect: new PostgresDialect({ pool: w.pool() }) })
    const run = (tx, sql) => kyselySql.raw(sql).execute(tx)
    return {
      db,
      run,
      transaction: (work) => db.transaction().execute(work),
      nested: (tx, work) =>
        run(tx, 'SAVEPOINT s')
          .then(() => work(tx))
          .then(() => run(tx, 'RELEASE s')),
    }
  },
  Drizzle(w) {
    const db = drizzle(w.pool())
    return {
      db,
      run: (tx, sql) => tx.execute(drizzleSql.raw(sql)),
      transaction: (work) => db.transaction(work),
      nested: (tx, work) => tx.transaction(work),
    }
  },
  Prisma(w) {
    const require = createRequire(PRISMA)
    const { PrismaPg } = require('@prisma/adapter-pg')
    const db = new (require('@prisma/client').PrismaClient)({ adapter: new PrismaPg({ connectionString: w.url }) })
    w.defer(() => db.$disconnect())
    return {
      db,
      run: (tx, sql) => tx.$executeRawUnsafe(sql),
      transaction: (work) => db.$transaction(work, { maxWait: 30_000, timeout: 30_000 }),
      nested: (tx, work) => tx.$transaction(work),
    }
  },
  async TypeORM(w) {
    const db = await new DataSource({ type: 'postgres', url: w.url }).initialize()
    w.defer(() => db.destroy())
    return {
      db,
      run: (tx, sql) => tx.query(sql),
      transaction: (work) => db.transaction(work),
      nested: (tx, work) => tx.transaction(work),
    }
  },
  'postgres.js'(w) {
    const db = postgres(w.url, { onnotice: () => {} })
    w.defer(() => db.end())
    return {
      db,
      run: (tx, sql) => tx.unsafe(sql),
      transaction: (work) => db.begin(work),
      nested: (tx, work) => tx.savepoint(work),
    }
  },
}
