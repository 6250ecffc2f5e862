import type { Clock } from '../../plugin/support/clock.js'
import type { Random } from './random.js'

interface Task {
  at: number
  run: (() => void) | undefined
}

/** A tick queued from a promise's callback runs only once every other callback has. */
const promisesSettled = () => new Promise((resolve) => process.nextTick(resolve))

/** True time, which no process can read. */
export class Timeline {
  now = 0
  // Latest first, so that the next task is popped.
  readonly #tasks: Task[] = []

  after(ms: number, run: () => void) {
    const task: Task = { at: this.now + ms, run }
    this.#tasks.splice(this.#tasks.findLastIndex(({ at }) => at > task.at) + 1, 0, task)
    return () => void (task.run = undefined)
  }

  async advance(ms: number) {
    const end = this.now + ms
    await promisesSettled()
    while ((this.#tasks.at(-1)?.at ?? Infinity) <= end) {
      const { at, run } = this.#tasks.pop()!
      if (!run) continue
      this.now = at
      run()
      await promisesSettled()
    }
    this.now = end
  }
}

/** One process's view of time: its clocks drift and step, and it can be paused or killed. */
export class Machine implements Clock {
  dead = false
  pausedUntil = 0
  #suspendedFor = 0
  #wallOffset: number
  readonly #rate: number
  // With both at once no clock would show the time that passed, which the guarantee rules out.
  readonly #quirk: 'suspends' | 'steps'

  constructor(
    readonly time: Timeline,
    readonly random: Random,
  ) {
    this.#rate = random.pick([0.9951, 1, 1.0049])
    this.#wallOffset = 1e12 + random.upTo(1e6)
    this.#quirk = random.pick(['suspends', 'steps'] as const)
  }

  readonly monotonic = () => (this.time.now - this.#suspendedFor) * this.#rate
  readonly wall = () => this.time.now * this.#rate + this.#wallOffset

  readonly after = (ms: number, run: () => void) => {
    const due = this.monotonic() + ms
    const fire = () => {
      const early = (due - this.monotonic()) / this.#rate
      if (early > 0) cancel = this.soon(early + 0.001, fire)
      else run()
    }
    let cancel = this.soon(ms / this.#rate + 0.001, fire)
    return () => cancel()
  }

  readonly watchdog = this.after
  readonly nextTurn = (run: () => void) => void this.soon(0.01, run)

  /** Runs after `ms` of true time. What piled up during a pause runs in any order. */
  soon(ms: number, run: () => void) {
    const fire = () => {
      if (this.time.now < this.pausedUntil) {
        cancel = this.time.after(this.pausedUntil - this.time.now + this.random.upTo(0.1), fire)
      } else if (!this.dead) run()
    }
    let cancel = this.time.after(ms, fire)
    return () => cancel()
  }

  sleep(ms: number) {
    return new Promise<void>((resolve) => this.soon(ms, resolve))
  }

  pause(ms: number) {
    if (this.time.now < this.pausedUntil) return
    this.pausedUntil = this.time.now + ms
    if (this.#quirk === 'suspends' && this.random.chance(0.6)) this.#suspendedFor += ms
  }

  stepWallClock(ms: number) {
    if (this.#quirk === 'steps') this.#wallOffset += ms
  }
}
