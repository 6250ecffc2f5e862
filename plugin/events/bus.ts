import { RevocationBus } from '../bus/revocation-bus.js'
import { toQueryable } from '../database/handles.js'
import { notify } from '../database/notify.js'
import type { DatabaseHandle } from '../database/queryable.js'
import { EventFeed } from './event-feed.js'
import { encodeEvents, type OutgoingEvent } from './event-wire.js'
import { Subscriber, type SubscriberOptions } from './subscriber.js'
import { subscribe, type Subscription, type SubscriptionOptions } from './subscription.js'

/** Carries withdrawals, and the application's own events, between replicas. */
export class Bus extends RevocationBus {
  readonly #feed = new EventFeed(this)

  /** The Postgres channel that events travel on, for listeners outside this package. */
  get eventChannel(): string {
    return this.#feed.channel
  }

  /** Delivers an event, at most once, to whoever is listening when `db` commits. */
  publish(db: DatabaseHandle, name: string, payload?: unknown): Promise<void> {
    return this.publishAll(db, [{ name, payload }])
  }

  /** Publishes many events, in order, in one statement. */
  async publishAll(db: DatabaseHandle, events: Iterable<OutgoingEvent>): Promise<void> {
    const [queryable, payloads] = [toQueryable(db), encodeEvents(events)]
    if (payloads.length > 0) await notify(queryable, this.eventChannel, payloads)
  }

  subscriber(options: SubscriberOptions = {}): Subscriber {
    return new Subscriber(this.#feed, options)
  }

  /** The events whose names match a glob, to iterate over. */
  subscribe(glob: string, options: SubscriptionOptions = {}): Subscription {
    return subscribe(this.#feed, glob, options)
  }
}
