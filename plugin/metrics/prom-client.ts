import { checkOptions, hasMethods, required, rule } from '../support/options.js'
import { type Labels, type Measured, metricsOf } from './catalogue.js'

interface Instrument {
  reset(): void
  inc(labels: Labels, value: number): void
}

type InstrumentClass = new (configuration: never) => unknown

/** The prom-client module. Spread it with another `register` to use a registry of your own. */
export interface PromClient {
  readonly Counter: InstrumentClass
  readonly Gauge: InstrumentClass
  readonly register: object
}

const aPromClient = required(rule('the prom-client module', (value) => hasMethods(value, 'Counter', 'Gauge')))

export function promClientMetrics(client: PromClient, ...caches: Measured[]): void {
  checkOptions('promClientMetrics()', { client }, { client: aPromClient })
  for (const { name, kind, help, labelNames, samples } of metricsOf(caches)) {
    const configuration = {
      name: kind === 'counter' ? `${name}_total` : name,
      help,
      labelNames,
      registers: [client.register],
      collect(this: Instrument): void {
        this.reset()
        for (const [labels, value] of samples()) this.inc(labels, value)
      },
    }
    new (kind === 'counter' ? client.Counter : client.Gauge)(configuration as never)
  }
}
