import { uniformFloat64 } from 'pure-rand/distribution/uniformFloat64'
import { xoroshiro128plus } from 'pure-rand/generator/xoroshiro128plus'

export class Random {
  readonly #generator

  constructor(seed: number) {
    this.#generator = xoroshiro128plus(seed)
    // Neighbouring seeds start out alike.
    this.#generator.jump()
  }

  readonly next = () => uniformFloat64(this.#generator)

  chance(probability: number) {
    return this.next() < probability
  }

  upTo(most: number) {
    return this.next() * most
  }

  pick<T>(choices: readonly T[]) {
    return choices[Math.floor(this.upTo(choices.length))]!
  }

  /** Picks among `[weight, choice]` pairs. */
  weighted<T>(choices: readonly (readonly [number, T])[]) {
    let left = this.upTo(choices.reduce((sum, [weight]) => sum + weight, 0))
    return choices.find(([weight]) => (left -= weight) < 0)![1]
  }
}
