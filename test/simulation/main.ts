// npm run simulate -- [--seeds 10000] [--from 1], or --seed N to replay one and print its history.
import { parseArgs } from 'node:util'
import { search, Simulation } from './simulation.js'

const { values } = parseArgs({
  options: {
    seeds: { type: 'string', default: '10000' },
    from: { type: 'string', default: '1' },
    seed: { type: 'string' },
  },
})
for (const [name, value] of Object.entries(values)) {
  if (!/^\d+$/.test(value)) throw new Error(`--${name} takes a whole number, but got '${value}'.`)
}

if (values.seed) {
  const { history, violations } = await new Simulation(Number(values.seed)).run()
  console.log(history.join('\n'))
  process.exitCode = violations.length > 0 ? 1 : 0
} else {
  const { seeds, lookups, hits, commits, failure } = await search(Number(values.from), Number(values.seeds))
  console.log(`${seeds} seeds, ${commits} commits, ${lookups} lookups, ${hits} from memory.`)
  console.log(failure ? `${failure.violation}\nReplay: npm run simulate -- --seed ${failure.seed}` : 'No violation.')
  process.exitCode = failure ? 1 : 0
}
