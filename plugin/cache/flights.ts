import { type Clock, within } from '../support/clock.js'
import { ignore } from '../support/errors.js'
import type { Parts } from './key-shape.js'
import { KeyTable } from './key-table.js'

/** How long after its start a load is still worth waiting for. */
const PATIENCE = 500

export interface Flight<Answer> {
  readonly parts: Parts
  /** Orders this load's start against lookups' arrivals. */
  readonly ticket: number
  /** The record of withdrawals as it stood at the start. */
  readonly mark: number
  /** Whether withdrawals were arriving at the start. */
  readonly live: boolean
  readonly answer: Promise<Answer>
  readonly startedAt: number
  shared: Promise<Answer | undefined> | undefined
}

/** The newest running load of each key. */
export class Flights<Answer> {
  readonly #clock: Clock
  readonly #running = new KeyTable<Flight<Answer>>()

  constructor(clock: Clock) {
    this.#clock = clock
  }

  add(flight: Flight<Answer>): void {
    const land = (): void => this.#running.delete(flight)
    this.#running.set(flight)
    flight.answer.then(land, land)
  }

  worthWaitingFor(parts: Parts): Flight<Answer> | undefined {
    const flight = this.#running.get(parts)
    return flight && this.#patienceLeft(flight) > 0 ? flight : undefined
  }

  /** Resolves with nothing if the load fails or is slow: neither is shared. */
  join(flight: Flight<Answer>): Promise<Answer | undefined> {
    return (flight.shared ??= within(this.#clock, this.#patienceLeft(flight), flight.answer).then(
      (answer) => {
        // A timer may fire a moment early, and the joiners must not pick this load again.
        this.#running.delete(flight)
        return answer
      },
      ignore as () => undefined,
    ))
  }

  #patienceLeft(flight: Flight<Answer>): number {
    return flight.startedAt + PATIENCE - this.#clock.monotonic()
  }
}
