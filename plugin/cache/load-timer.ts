import type { Clock } from '../support/clock.js'
import { GrantCacheError } from '../support/errors.js'

interface Abortable {
  abort(reason: unknown): void
}

/** Gives up the loads that take too long. They all have one timeout, so one timer serves them all. */
export class LoadTimer {
  readonly #clock: Clock
  readonly #timeout: number
  /** When each is due, the earliest first. */
  readonly #running = new Map<Abortable, number>()
  #armed = false

  constructor(clock: Clock, timeout: number) {
    this.#clock = clock
    this.#timeout = timeout
  }

  add(load: Abortable): void {
    this.#running.set(load, this.#clock.monotonic() + this.#timeout)
    if (!this.#armed) this.#arm(this.#timeout)
  }

  delete(load: Abortable): void {
    this.#running.delete(load)
  }

  #arm(ms: number): void {
    this.#armed = true
    this.#clock.watchdog(ms, () => this.#abortDue())
  }

  #abortDue(): void {
    const message = `The loader did not answer within ${this.#timeout} ms. Check its query and the pool, or raise 'loadTimeout'.`
    for (const [load, due] of this.#running) {
      const left = due - this.#clock.monotonic()
      if (left > 0) return this.#arm(left)
      load.abort(new GrantCacheError('GRANT_CACHE_LOAD_TIMEOUT', message))
    }
    this.#armed = false
  }
}
