import { once } from 'node:events'
import compression from 'compression'
import t from 'tap'
import { grantCache } from '../../plugin/express.js'
import { ask, MIDDLEWARE } from '../support/apps.js'
import { bob } from '../support/roles.js'
import { world } from '../support/world.js'

for (const name of ['express4', 'express']) {
  async function setUp(t, options = {}) {
    const w = await world(t)
    const auth: any = grantCache({ ...MIDDLEWARE, ...w.busOptions(options) } as any)
    const app = (await import(name)).default().set('env', 'test')
    const server = app.listen(0, '127.0.0.1')
    w.defer(() => auth.close())
    w.defer(() => server.close().closeAllConnections())
    await Promise.all([once(server, 'listening'), auth.start()])
    return { w, app, auth, get: (path) => ask(`http://127.0.0.1:${server.address().port}${path}`, bob) }
  }

  t.test(`${name}: a subject from the route's params works behind a guard, and fails loudly without`, async (t) => {
    const { app, auth, get } = await setUp(t, { subject: ({ params }) => ({ ...bob, tenantId: params.tenantId }) })
    const handler = (req, res) => res.json(req.grants)
    app.use(auth)
    app.get('/:tenantId/guarded', auth.requireGrants('note.read'), handler)
    app.get('/:tenantId/again', auth, handler)
    app.get('/:tenantId/bare', handler)
    for (const path of ['/acme/guarded', '/acme/again']) t.equal((await get(path)).body.role, 'reader')
    t.equal((await get('/zenith/guarded')).status, 403)
    t.match(await get('/acme/bare'), { status: 500, body: /subject has changed/ })
  })

  t.test(`${name}: grants outlast a mounted app and new locals, and other requests may use the name`, async (t) => {
    const { app, auth, get } = await setUp(t)
    app.use('/mounted', (await import(name)).default().use(auth))
    app.get('/mounted', (req, res) => res.json(((res.locals = {}), req.grants)))
    app.get('/unrelated', (req, res) => res.json({ before: req.grants, after: ((req.grants = 'own'), req.grants) }))
    t.equal((await get('/mounted')).body.role, 'reader')
    t.strictSame((await get('/unrelated')).body, { after: 'own' })
    t.throws(() => auth({}, {}, () => {}), /needs a request of Express/)
  })

  t.test(`${name}: next() and callbacks decide a transaction too`, async (t) => {
    const { w, app, auth, get } = await setUp(t)
    const route = (path, then, ...later) => {
      const handler = (req, res, next) => void w.setRole(req.tx, bob, path).then(() => then(res, next))
      app.get(path, auth.transaction(handler), ...later)
    }
    route('/next-error', (_res, next) => next(new Error('failed')))
    route('/not-found', (_res, next) => next())
    route(
      '/passes-on',
      (_res, next) => next(),
      (_req, res) => res.json({}),
    )
    route('/calls-back', (res) => res.json({}))
    const outcome = async (path) => [(await get(path)).status, await w.roleOf(bob)]
    t.same(await outcome('/next-error'), [500, 'reader'])
    t.same(await outcome('/not-found'), [404, 'reader'])
    t.same(await outcome('/passes-on'), [200, '/passes-on'])
    t.same(await outcome('/calls-back'), [200, '/calls-back'])
  })

  t.test(`${name}: behind compression, an answer and the error that replaces one arrive whole`, async (t) => {
    const { app, auth, get } = await setUp(t)
    const body = { text: 'x'.repeat(5000) }
    app.use(compression())
    app.get(
      '/',
      auth.transaction(async (_req, res) => res.json(body)),
    )
    app.get(
      '/fails',
      auth.transaction(({ tx }, res) => tx.query('SELECT 1 / 0').catch(() => res.json({}))),
    )
    const answer = await get('/')
    t.same([answer.body, answer.headers.get('content-encoding')], [body, 'gzip'])
    t.match(await get('/fails'), { status: 500, body: /rolled back[^]*<\/html>/ })
  })
}
