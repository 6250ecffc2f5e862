import type { Request, Response } from 'express'
import { closeWhenRevoked } from '../http/close-when-revoked.js'
import { RequestWithdrawals } from '../http/request-withdrawals.js'
import { transactionOfRequest } from '../http/route-transaction.js'
import type { ForgetGrants } from '../http/types.js'
import { ExpressState, type Service } from './state.js'

// Each property added to an Express request costs it several per cent, so none is:
// the state lives in `res.locals`, and the accessors on the prototype that Express offers for extending.
// A registered symbol, since two copies of this package share that prototype.
const STATE = Symbol.for('grant-cache.state')
type Locals = { [STATE]?: ExpressState } | undefined

const PROPERTIES: Record<string, (state: ExpressState) => unknown> = {
  grants: (state) => state.currentGrants(),
  tx: (state) => transactionOfRequest(state, 'Wrap its handler in transaction().'),
  forgetGrants:
    (state): ForgetGrants =>
    (...args) =>
      (state.withdrawals ??= new RequestWithdrawals(state.service, state, state.wiring)).forget(...args),
  closeWhenRevoked:
    (state) =>
    (connection: object, ...requirement: unknown[]) =>
      closeWhenRevoked(state.service, state, connection, requirement),
}

const extended = new WeakSet<object>()

/** Extends `express.request`, which every app and mounted app inherits from. */
function extend(appRequest: object): void {
  extended.add(appRequest)
  let base = appRequest
  while ('accepts' in Object.getPrototypeOf(base)) base = Object.getPrototypeOf(base) as object
  for (const [name, read] of Object.entries(PROPERTIES)) {
    Object.defineProperty(base, name, {
      configurable: true,
      get(this: Request): unknown {
        const state = (this.res?.locals as Locals)?.[STATE]
        return state && read(state)
      },
      // Another app in the process may use the same name.
      set(this: Request, value: unknown): void {
        Object.defineProperty(this, name, { value, configurable: true, enumerable: true, writable: true })
      },
    })
  }
}

export function stateOf(service: Service, req: Request, res: Response): ExpressState {
  const locals = res.locals as NonNullable<Locals>
  const earlier = locals[STATE]
  if (earlier?.service === service) return earlier
  const appRequest = Object.getPrototypeOf(req) as object
  if (!extended.has(appRequest)) extend(appRequest)
  const state = (locals[STATE] = new ExpressState(service, req, res))
  state.reply = earlier?.reply
  return state
}
