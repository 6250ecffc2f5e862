import { reasonOf } from '../support/errors.js'
import { checkChannel } from './check-channel.js'
import { checkQueue, checkTimeouts, checkTriggers } from './check-server.js'
import { type Command, EXIT } from './command.js'
import { failure, type Finding, fine } from './finding.js'
import { printJson, printLine } from './output.js'
import { type Target, TARGET_USAGE, TARGET_VALUES, withTarget } from './target.js'

async function examine(target: Target): Promise<Finding[]> {
  const { pool, channel } = target
  let connected: Finding
  try {
    const { rows } = await pool.query<{ server: string }>(
      "SELECT current_database() || ', Postgres ' || current_setting('server_version') AS server",
    )
    connected = fine('connect', `Connected to ${rows[0]?.server}.`)
  } catch (error) {
    return [
      failure(
        'connect',
        `It could not connect: ${reasonOf(error)}`,
        'Set DATABASE_URL, or PGHOST and the other PG variables.',
      ),
    ]
  }
  const checks = await Promise.all([
    checkChannel(target),
    checkQueue(pool),
    checkTimeouts(pool),
    checkTriggers(pool, channel),
  ])
  return [connected, ...checks.flat()]
}

export const doctor: Command = {
  summary: 'Checks that withdrawals can travel, and lists the replicas and triggers.',
  usage: `Usage: grant-cache doctor [options]\n\n${TARGET_USAGE}`,
  flags: [],
  values: TARGET_VALUES,
  positionals: false,
  async run(given) {
    const findings = await withTarget(given, examine)
    const ok = findings.every(({ level }) => level !== 'error')
    if (given.flags.json) printJson({ ok, findings })
    for (const { level, check, message, remedy } of given.flags.json ? [] : findings) {
      printLine(`${level.padEnd(8)}${check.padEnd(10)}${message}`)
      if (remedy) printLine(`${' '.repeat(18)}${remedy}`)
    }
    return ok ? EXIT.ok : EXIT.problem
  },
}
