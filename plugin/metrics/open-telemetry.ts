import { checkOptions, hasMethods, required, rule } from '../support/options.js'
import { type Labels, type Measured, metricsOf } from './catalogue.js'

interface Observable {
  addCallback(callback: (result: { observe(value: number, attributes: Labels): void }) => void): void
}

/** What `metrics.getMeter()` returns. */
export interface Meter {
  createObservableCounter(name: string, options: { description: string }): Observable
  createObservableGauge(name: string, options: { description: string }): Observable
}

const aMeter = required(rule('an OpenTelemetry Meter', (value) => hasMethods(value, 'createObservableCounter')))

export function openTelemetryMetrics(meter: Meter, ...caches: Measured[]): void {
  checkOptions('openTelemetryMetrics()', { meter }, { meter: aMeter })
  for (const { name, kind, help: description, samples } of metricsOf(caches)) {
    const create = kind === 'counter' ? 'createObservableCounter' : 'createObservableGauge'
    meter[create](name, { description }).addCallback((result) => {
      for (const [labels, value] of samples()) result.observe(value, labels)
    })
  }
}
