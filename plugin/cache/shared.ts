import { hash } from 'node:crypto'

const DIGEST_LENGTH = 44

// Held weakly, so that a value goes with the last entry or caller that has it.
const values = new Map<string, WeakRef<object>>()
const collected = new FinalizationRegistry<string>((digest) => {
  if (!values.get(digest)?.deref()) values.delete(digest)
})

/** The one read-only value that `description` describes whole. `make` is called if there is none yet. */
export function shared<Value extends object>(description: string, make: () => Value): Value {
  const digest = description.length < DIGEST_LENGTH ? description : hash('sha256', description, 'base64')
  const existing = values.get(digest)?.deref()
  if (existing) return existing as Value
  const value = make()
  values.set(digest, new WeakRef(value))
  collected.register(value, digest)
  return value
}

/**
 * The one copy that V8 keeps of a string that has named a property. Anything else is returned as it is.
 * It is also a copy apart: a string cut from a URL would keep the whole URL alive.
 */
export function sharedIfString<Item>(item: Item): Item {
  if (typeof item !== 'string') return item
  const holder = Object.create(null) as Record<string, true>
  holder[item] = true
  return Object.keys(holder)[0] as Item
}
