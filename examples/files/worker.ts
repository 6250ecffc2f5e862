import { EventEmitter, once } from 'node:events'
import type { FastifyInstance } from 'fastify'
import { runJob } from './extraction.js'
import { Jobs } from './repository/jobs.js'
import { tenantIds } from './repository/tenant-table.js'
import { sweep } from './sweep.js'

const POLL_EVERY = 5000
const SWEEP_EVERY = 30_000

/** Runs jobs and sweeps for as long as the app does. */
export function worker(app: FastifyInstance): void {
  const stopping = new AbortController()
  const bell = new EventEmitter()
  const wake = (): boolean => bell.emit('work')
  const subscriber = app.cacheBus.subscriber({ onMissed: wake }).on('job.created', wake)
  let running: Promise<void> | undefined
  let sweptAt = Date.now()

  /** One job for each tenant, so that none can starve the others. */
  async function round(): Promise<void> {
    const sweeping = Date.now() - sweptAt > SWEEP_EVERY
    if (sweeping) sweptAt = Date.now()
    for (const tenantId of await tenantIds(app.pool)) {
      if (stopping.signal.aborted) return
      if (sweeping) await sweep(app.pool, app.storage, tenantId)
      const jobs = new Jobs(app.pool, tenantId)
      const job = await jobs.claim()
      if (!job) continue
      wake()
      await runJob(app, jobs, job, stopping.signal)
    }
  }

  async function run(): Promise<void> {
    const polling = setInterval(wake, POLL_EVERY)
    while (!stopping.signal.aborted) {
      const woken = once(bell, 'work')
      // While the bus is down, polling finds the work.
      await subscriber.start().catch((error: unknown) => app.log.warn(error))
      await round().catch((error: unknown) => app.log.error(error))
      await woken
    }
    clearInterval(polling)
  }

  app.addHook('onReady', (done) => {
    running = run()
    done()
  })
  app.addHook('preClose', async () => {
    stopping.abort()
    wake()
    await running
  })
}
