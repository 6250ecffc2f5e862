import { confine } from './deferred.js'
import { show } from './errors.js'
import { badOption } from './options.js'

type Listener<Event> = (event: Event) => unknown

/** Typed events whose listeners cannot break the code that emits them. */
export class Emitter<Events> {
  readonly #listeners: Map<keyof Events, Set<Listener<never>>>
  readonly #onFailure: (error: unknown) => void

  constructor(names: readonly (keyof Events)[], onFailure: (error: unknown) => void) {
    this.#listeners = new Map(names.map((name) => [name, new Set()]))
    this.#onFailure = onFailure
  }

  on<Name extends keyof Events>(name: Name, listener: Listener<Events[Name]>): () => void {
    const listeners = this.#listeners.get(name)
    if (!listeners || typeof listener !== 'function') {
      const names = [...this.#listeners.keys()].join(', ')
      throw badOption(
        `on() takes one of the events ${names} and a function, but got ${show(name)} and ${show(listener)}.`,
      )
    }
    listeners.add(listener)
    return () => void listeners.delete(listener)
  }

  emit<Name extends keyof Events>(name: Name, event: Events[Name]): void {
    for (const listener of this.#listeners.get(name) ?? []) confine(() => listener(event as never), this.#onFailure)
  }
}
