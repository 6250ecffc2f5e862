import { once } from 'node:events'
import type { LooseMatch } from '../cache/key-shape.js'
import { type Command, EXIT } from './command.js'
import { Observer } from './observer.js'
import { printJson, printLine } from './output.js'
import { TARGET_USAGE, TARGET_VALUES, withTarget } from './target.js'

const describeMatch = (match: LooseMatch): string =>
  typeof match === 'string'
    ? JSON.stringify(match)
    : Object.entries(match)
        .map(([name, id]) => `${name}=${JSON.stringify(id)}`)
        .join(' ')

export const tail: Command = {
  summary: 'Prints withdrawals as they happen, until interrupted.',
  usage: `Usage: grant-cache tail [options]\n\n  --topic NAME      only this topic\n${TARGET_USAGE}`,
  flags: [],
  values: ['topic', ...TARGET_VALUES],
  positionals: false,
  run: (given) =>
    withTarget(given, async (target) => {
      const wanted = given.values.topic?.trim()
      const observer = new Observer(target, (message, backendPid) => {
        if ('replica' in message || (wanted && (message.topic ?? wanted) !== wanted)) return
        const time = new Date().toISOString()
        if (given.flags.json) return printJson({ time, backendPid, ...message })
        const lead = `${time} ${message.topic ?? '(every topic)'} ${message.kind}`
        if (message.kind !== 'forget') return printLine(lead)
        for (const match of message.matches) printLine(`${lead} ${describeMatch(match)}`)
      })
      try {
        await observer.ready
        const interrupted = Promise.race([once(process, 'SIGINT'), once(process, 'SIGTERM')])
        console.error(`Listening on ${target.channel}.`)
        await Promise.race([observer.lost, interrupted])
        return EXIT.ok
      } finally {
        await observer.close()
      }
    }),
}
