import { fork } from 'node:child_process'
import { once } from 'node:events'
import pg from 'pg'

export const DATABASE_URL = process.env.SCRATCH_DATABASE_URL!
/** Only checks that everything runs. */
export const SMOKE = process.env.BENCH_SMOKE === '1'
export const sized = <T>(full: T, smoke: T) => (SMOKE ? smoke : full)
export const newPool = (max = 10) => new pg.Pool({ connectionString: DATABASE_URL, max }).on('error', () => {})

/** A process of its own for each contender, so that none shares a heap, compiled code or async hooks. */
export async function startWorker(name: string, settings: object) {
  const child = fork(new URL(`workers/${name}.ts`, import.meta.url), [JSON.stringify(settings)], {
    execArgv: ['--import', 'tsx', '--max-old-space-size=4096'],
  })
  const exited = once(child, 'exit')
  const reply = () =>
    Promise.race([
      once(child, 'message').then(([message]) => message),
      exited.then(() => Promise.reject(new Error(`Worker ${name} ended`))),
    ])
  return {
    ready: await reply(),
    ask: (method: string, ...args: unknown[]) => (child.send({ method, args }), reply()),
    stop: () => (child.kill('SIGKILL'), exited),
  }
}

/** A worker's side of `startWorker`. */
export function answer(methods: Record<string, (...args) => unknown>, ready: unknown = {}) {
  process.on(
    'message',
    ({ method, args }: any) =>
      void Promise.resolve(methods[method](...args)).then((result) => process.send!(result ?? {})),
  )
  process.on('disconnect', () => process.exit())
  process.send!(ready)
}

export const workerSettings = () => JSON.parse(process.argv[2])

/** Measures each name once a round, in an order that rotates. The first round warms up, and is dropped. */
export async function interleave<T>(names: string[], rounds: number, measure: (name: string) => Promise<T>) {
  const results = Object.fromEntries(names.map((name) => [name, [] as T[]]))
  for (let round = SMOKE ? rounds : 0; round <= rounds; round++) {
    for (const at of names.keys()) {
      const name = names[(at + round) % names.length]
      const result = await measure(name)
      if (round > 0) results[name].push(result)
    }
  }
  return results
}

export async function timed(work: () => unknown) {
  const startedAt = performance.now()
  await work()
  return performance.now() - startedAt
}

export const quantile = (values: number[], share: number) =>
  values.toSorted((a, b) => a - b)[Math.round(share * (values.length - 1))]
export const median = (values: number[]) => quantile(values, 0.5)
export const figure = (value: number) => value.toLocaleString('en', { maximumSignificantDigits: 3 })

/** The median of the ratios within each round, and their middle half. */
export function ratio(values: number[], baseline: number[]) {
  const ratios = values.map((value, round) => value / baseline[round])
  const [low, middle, high] = [0.25, 0.5, 0.75].map((share) => quantile(ratios, share).toFixed(2))
  return `${middle} (${low}–${high})`
}

export function table(title: string, header: string[], rows: unknown[][]) {
  const line = (cells: unknown[]) =>
    `| ${cells.map((cell) => (typeof cell === 'number' ? figure(cell) : cell)).join(' | ')} |`
  console.log([`\n### ${title}\n`, line(header), line(header.map(() => '---')), ...rows.map(line)].join('\n'))
}
