export const MEMBERS = 200
export const WATCHED = 50
export const ROLES = 10
export const roleOf = (member: number) => member % ROLES

export type Kind = 'member' | 'role'

/** Every read and every revocation, on the one clock of the process that made them all. */
export class History {
  revocations = 0
  // Four numbers a read. Millions of objects would pause this process, and so lengthen the waits it measures.
  readonly #reads: number[] = []
  readonly #owed = new Map<string, { from: number; version: number }[]>()

  get reads() {
    return this.#reads.length / 4
  }

  read(beganAt: number, id: number, { member, role }) {
    this.#reads.push(beganAt, id, member, role)
  }

  /** Reads that begin after `from` must see this version or a later one. */
  revoked(kind: Kind, id: number, version: number, from = performance.now()) {
    this.revocations++
    const key = `${kind} ${id}`
    if (!this.#owed.has(key)) this.#owed.set(key, [])
    this.#owed.get(key)!.push({ from, version })
  }

  countStale() {
    let stale = 0
    for (let at = 0; at < this.#reads.length; at += 4) {
      const [beganAt, id, member, role] = this.#reads.slice(at, at + 4) as [number, number, number, number]
      const misses = (key: string, seen: number) =>
        this.#owed.get(key)?.some(({ from, version }) => from < beganAt && version > seen)
      if (misses(`member ${id}`, member) || misses(`role ${roleOf(id)}`, role)) stale++
    }
    return stale
  }
}
