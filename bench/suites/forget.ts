import { Keyed } from '../../dist/core.js'
import { interleave, median, ratio, sized, table, timed } from '../harness.js'
import { grantOptions, permissionsOf, subjectAt, USUAL } from '../workload.js'

const MEMBERS_A_ROLE = 20

export async function forget() {
  const caches = {}
  const sizes = sized([10_000, 100_000], [1000, 2000])
  for (const size of sizes) {
    const cache = new Keyed<any, any, any>(grantOptions(() => null))
    cache.serveLocally()
    const fill = async (count: number) => {
      for (let at = 0; at < count; at++) {
        await cache.load(
          subjectAt(USUAL, at),
          (_key, { tag }) => (tag({ roleId: Math.floor(at / MEMBERS_A_ROLE) }), permissionsOf(USUAL, at % 300)),
        )
      }
    }
    await fill(size)
    caches[size] = { cache, fill }
  }
  const matchesOf = {
    'one account': Array.from({ length: 1000 }, (_, at) => ({ accountId: subjectAt(USUAL, at).accountId })),
    [`one role of ${MEMBERS_A_ROLE}`]: Array.from({ length: 1000 / MEMBERS_A_ROLE }, (_, roleId) => ({ roleId })),
  }
  const rows: unknown[][] = []
  for (const [what, matches] of Object.entries(matchesOf)) {
    const results = await interleave(sizes.map(String), 31, async (size) => {
      await caches[size].fill(1000)
      return (1000 * (await timed(() => matches.forEach((match) => caches[size].cache.drop(match))))) / matches.length
    })
    const [small, large] = sizes.map((size) => results[size]) as [number[], number[]]
    rows.push([what, median(small), median(large), ratio(large, small)])
  }
  table(
    'Applying a withdrawal, in µs',
    ['match', ...sizes.map((size) => `${size.toLocaleString('en')} entries`), 'ratio'],
    rows,
  )
}
