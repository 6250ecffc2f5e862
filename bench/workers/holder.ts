// Busy replicas that only keep their leases and acknowledge.
import { Bus } from '../../dist/core.js'
import { quiet } from '../contenders.js'
import { answer, newPool, workerSettings } from '../harness.js'

const { count = 1, lease } = workerSettings()
const pool = newPool(1)
const buses = Array.from({ length: count }, () => new Bus({ pool, lease, logger: quiet }))
// Spread over a renewal's period, as replicas that started apart are.
await Promise.all(
  buses.map((bus, at) =>
    new Promise((resolve) => setTimeout(resolve, (at * (lease ?? 2000)) / 2 / count)).then(() => bus.start()),
  ),
)
setInterval(() => buses.forEach((bus) => bus.live), 1000)
answer({})
