/** Durations in milliseconds since start-up. */
export interface Timing {
  readonly count: number
  readonly total: number
  readonly longest: number
}

export class Timings {
  #count = 0
  #total = 0
  #longest = 0

  add(duration: number): void {
    this.#count++
    this.#total += duration
    this.#longest = Math.max(this.#longest, duration)
  }

  snapshot(): Timing {
    return { count: this.#count, total: this.#total, longest: this.#longest }
  }
}
