import { createMongoAbility } from '@casl/ability'
import t from 'tap'
import { Keyed } from '../../plugin/core.js'
import { onEveryFramework, serve } from '../support/apps.js'
import { holds } from '../support/local.js'
import { bob } from '../support/roles.js'
import { held, sizeWhenLive, world } from '../support/world.js'

t.test('a key of project, actor type and actor is withdrawn by any of them', async (t) => {
  const w = await world(t)
  const options = { key: ['projectId', 'actorType', 'actorId'], tags: [], load: (key) => key }
  const [writer, { bus, grants }] = [await w.replica({}, options), await w.replica({}, options)]
  const [user, machine] = ['user', 'machine'].map((actorType) => ({ projectId: 1, actorType, actorId: 7 }))
  await held(grants, user)
  await held(grants, machine)
  await writer.grants.forget(writer.pool, { actorType: 'machine', actorId: '7' })
  t.equal(await sizeWhenLive({ bus, grants }), 1)
  t.same(await held(grants, user), user)
  await writer.grants.forget(writer.pool, { projectId: 1 })
  t.equal(await sizeWhenLive({ bus, grants }), 0)
})

t.test('an API key cached by its hash is withdrawn by its id, beside the grants on the same bus', async (t) => {
  const w = await world(t)
  const [writer, reader] = [await w.replica(), await w.replica()]
  const [published, apiKeys] = [writer, reader].map(
    ({ bus }) =>
      new Keyed({
        bus,
        topic: 'api-keys',
        tags: ['keyId'],
        load: (hash, { tag }) => (tag({ keyId: hash.length }), { hash }),
      }),
  )
  const heard = await w.overhear()
  await held(reader.grants, bob)
  await held(apiKeys, 'secret-hash')
  await published!.forget(writer.pool, { keyId: 'secret-hash'.length })
  t.notOk(await holds(apiKeys, 'secret-hash'))
  t.equal(reader.grants.size, 1)
  t.notMatch(JSON.stringify(heard), 'secret-hash', 'and the hash never travels')
})

onEveryFramework(t, 'a CASL ability is built from cached rules', async (t, start) => {
  const w = await world(t)
  const rules = [
    { action: 'read', subject: 'Note' },
    { action: 'edit', subject: 'Note', conditions: { ownerId: 'bob' } },
  ]
  const can = (action) => (grants) => createMongoAbility(grants.rules).can(action, 'Note')
  const handle = (_request, response) => response.json({})
  const routes = {
    '/read': { guard: can('read'), handle },
    '/edit': { guard: can('edit'), handle },
    '/purge': { guard: can('purge'), handle },
  }
  const app = await serve(w, start, routes, { load: () => ({ rules }) })
  await held(app.grants, bob)
  t.same(await Promise.all(Object.keys(routes).map(async (path) => (await app.ask(path, bob)).status)), [200, 200, 403])
})
