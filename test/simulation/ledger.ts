import type { Timeline } from './time.js'

export interface Subject {
  tenantId: string
  accountId: string
}

export type Change = Partial<Subject> & { roleId?: string }

export const ROLES = ['r1', 'r2']
export const SUBJECTS: Subject[] = ['t1', 't2'].flatMap((tenantId) =>
  ['a1', 'a2'].map((accountId) => ({ tenantId, accountId })),
)

/** The database's history, against which both promises are checked. */
export class Ledger {
  readonly #commits: { at: number; change: Change }[] = []
  #settled = 0

  constructor(
    readonly time: Timeline,
    readonly lease: number,
  ) {}

  get commits() {
    return this.#commits.length
  }

  commit(change: Change) {
    this.#commits.push({ at: this.time.now, change })
  }

  settled(commits: number) {
    this.#settled = Math.max(this.#settled, commits)
  }

  /** A member moves to the other role with each change to the membership. */
  read(subject: Subject) {
    const moves = this.#commits.filter(({ change }) => !change.roleId && concerns(change, subject)).length
    return { ...subject, roleId: ROLES[moves % ROLES.length]!, seen: this.commits }
  }

  /** How many commits a lookup that starts now must see, by each promise. */
  owed() {
    return {
      settled: this.#settled,
      bounded: this.#commits.findLastIndex(({ at }) => at + this.lease <= this.time.now) + 1,
    }
  }

  /** The promise that an answer breaks, if any. */
  broken(answer: ReturnType<Ledger['read']>, owed: Record<string, number>) {
    return Object.keys(owed).find((promise) =>
      this.#commits.slice(answer.seen, owed[promise]).some(({ change }) => concerns(change, answer)),
    )
  }
}

const concerns = (change: Change, answer: object) => Object.keys(change).every((name) => change[name] === answer[name])
