import { readFileSync } from 'node:fs'
import { setTimeout as delay } from 'node:timers/promises'
import { sized, startWorker, table } from '../harness.js'

/** Needs Postgres on this machine, and Linux. */
export async function fleet(db) {
  const nanosecondsUsed = (pids: number[]) =>
    pids.reduce((sum, pid) => sum + parseInt(readFileSync(`/proc/${pid}/schedstat`, 'utf8')), 0)
  const period = sized(10_000, 100)
  const rows: unknown[][] = []
  for (const [count, lease] of sized(
    [
      [2, 2000],
      [32, 2000],
      [100, 2000],
      [100, 10_000],
      [300, 10_000],
    ],
    [[2, 2000]],
  )) {
    const { stop } = await startWorker('holder', { count, lease })
    const { rows: listeners } = await db.query(
      "SELECT pid FROM pg_stat_activity WHERE application_name = 'grant-cache listener'",
    )
    const pids = listeners.map(({ pid }) => pid)
    const before = nanosecondsUsed(pids)
    await delay(period)
    rows.push([pids.length, lease, (nanosecondsUsed(pids) - before) / (period * 1e4)])
    await stop()
    await delay(sized(500, 0))
  }
  table("Postgres's CPU for keeping busy replicas leased", ['replicas', 'lease', '% of one core'], rows)
}
