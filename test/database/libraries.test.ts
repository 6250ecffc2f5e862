import t from 'tap'
import { PostgresRememberStore } from '../../plugin/core.js'
import { FRAMEWORKS, serve } from '../support/apps.js'
import { LIBRARIES, needsLibrary } from '../support/libraries.js'
import { ann, bob } from '../support/roles.js'
import { held, sizeWhenLive, world } from '../support/world.js'

const setRole = (role: string) => `UPDATE memberships SET role_id = '${role}' WHERE account_id = 'bob'`

t.jobs = 7

for (const [name, connect] of Object.entries(LIBRARIES)) {
  t.test(name, needsLibrary(name), async (t) => {
    const w = await world(t)
    const { db, run, transaction, nested } = await connect(w)
    const late = await w.proxy()
    // The app has no pg pool at all.
    const options = { pool: db, listener: w.url }
    const [writer, reader] = [await w.replica(options), await w.replica({ ...options, listener: late.url })]
    const change = async (tx, role: string) => {
      await run(tx, setRole(role))
      await writer.grants.forget(tx, bob)
    }
    t.same(
      await held(reader.grants, bob),
      { role: 'reader', permissions: ['note.read'] },
      "a loader's db is pg's query",
    )

    await t.rejects(
      transaction((tx) => change(tx, 'admin').then(() => Promise.reject(new Error('undo')))),
      /undo/,
    )
    await w.drain(reader.bus)
    t.equal(reader.grants.size, 1, 'a rollback withdraws nothing')

    await transaction(async (tx) => {
      await nested(tx, (inner) => change(inner, 'admin'))
      await w.drain(reader.bus)
      t.equal(reader.grants.size, 1, 'a nested transaction waits for the outer one')
      t.equal((await writer.grants.load(bob, { tx })).role, 'admin', 'a lookup can read the transaction')
    })
    await writer.bus.settle()
    t.equal(await sizeWhenLive(reader), 0, 'a commit withdraws')

    const store = new PostgresRememberStore({ pool: db })
    await store.start()
    await store.append('grants', ['"what?"'])
    t.same(await store.load('grants', 10), ['"what?"'], 'remembered keys are stored through it')

    const app = await serve(
      w,
      FRAMEWORKS.Fastify,
      {
        '/role': {
          async handle(request) {
            await transaction(async (tx) => {
              await run(tx, setRole(request.query.role))
              await request.forgetGrants(bob, { tx })
            })
          },
        },
      },
      options,
    )
    late.delay = 20
    let stale = 0
    for (let count = 0; count < 25; count++) {
      await app.ask(`/role?role=r${count}`, ann)
      if ((await reader.grants.load(bob)).role !== `r${count}`) stale++
    }
    t.equal(stale, 0, 'a listener 20 ms late gives no stale read')
  })
}

t.test('a handle that is not recognised is a clear error', async (t) => {
  const w = await world(t)
  const { grants } = await w.replica()
  for (const handle of [{}, undefined, w.url, Promise.resolve(w.db), { query: () => {} }]) {
    await t.rejects(grants.forget(handle as any, bob), { code: 'GRANT_CACHE_BAD_HANDLE', message: /Knex, Kysely/ })
  }
  await t.rejects(w.bus({ pool: { query: () => {} } }).start(), /needs a connection string as option 'listener'/)
})
