import { hash } from 'node:crypto'

// Held weakly, so that a value goes with the last entry or caller that has it.
const values = new Map<string, WeakRef<object>>()
const collected = new FinalizationRegistry<string>((digest) => {
  if (!values.get(digest)?.deref()) values.delete(digest)
})

/** The one read-only value that `description` describes whole. `make` is called if there is none yet. */
export function shared<Value extends object>(description: string, make: () => Value): Value {
  const digest = hash('sha256', description, 'base64')
  const existing = values.get(digest)?.deref()
  if (existing) return existing as Value
  const value = make()
  values.set(digest, new WeakRef(value))
  collected.register(value, digest)
  return value
}

/** V8 keeps one copy of each string that is a property's name, so lists that differ still share their items. */
export function sharedString(text: string): string {
  const holder = Object.create(null) as Record<string, true>
  holder[text] = true
  return Object.keys(holder)[0]!
}
