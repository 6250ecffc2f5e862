import type { BusStatus, Link } from '../bus/link.js'
import type { Settled } from '../bus/settler.js'
import { type Cancel, systemClock } from '../support/clock.js'
import { ignore } from '../support/errors.js'

/** A link to no other replica: always live, and settled as soon as `deliver` has run. */
export class InProcessLink implements Link {
  readonly clock = systemClock
  readonly live = true
  readonly holders = []
  readonly status: BusStatus = { state: 'connected', leased: true, peers: 0, backendPid: undefined, error: undefined }
  readonly #deliver: () => Promise<void>

  constructor(deliver: () => Promise<void>) {
    this.#deliver = deliver
  }

  whenLive(): undefined {
    return undefined
  }

  async settle(): Promise<Settled> {
    await this.#deliver()
    return { duration: 0, silent: [] }
  }

  start(): Promise<void> {
    return Promise.resolve()
  }

  close(): Promise<void> {
    return Promise.resolve()
  }

  retain(): Cancel {
    return ignore
  }

  listen(): Promise<boolean> {
    return Promise.resolve(false)
  }
}
