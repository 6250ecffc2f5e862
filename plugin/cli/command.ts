import { parseArgs } from 'node:util'
import { codeOf, type GrantCacheError, show } from '../support/errors.js'
import { badOption } from '../support/options.js'

export const EXIT = { ok: 0, problem: 1, usage: 2 } as const

export interface Arguments {
  readonly flags: Readonly<Record<string, boolean | undefined>>
  readonly values: Readonly<Record<string, string | undefined>>
  readonly positionals: readonly string[]
}

export interface Command {
  readonly summary: string
  readonly usage: string
  readonly flags: readonly string[]
  readonly values: readonly string[]
  readonly positionals: boolean
  readonly run: (given: Arguments) => Promise<number> | number
}

export const usageError: (message: string) => GrantCacheError = badOption

export const isUsageError = (error: unknown): boolean => /^(ERR_PARSE_ARGS|GRANT_CACHE_BAD)/.test(codeOf(error) ?? '')

export function parse(command: Command, args: string[]): Arguments {
  const options = Object.fromEntries<{ type: 'boolean' | 'string' }>([
    ...['json', 'help', ...command.flags].map((name) => [name, { type: 'boolean' }] as const),
    ...command.values.map((name) => [name, { type: 'string' }] as const),
  ])
  const { values, positionals, tokens } = parseArgs({
    args,
    options,
    allowPositionals: command.positionals,
    tokens: true,
  })
  const names = tokens.flatMap((token) => (token.kind === 'option' ? token.name : []))
  const repeated = names.find((name, at) => names.indexOf(name) !== at)
  if (repeated) throw usageError(`--${repeated} stands twice, and only one could count.`)
  return { flags: values as Arguments['flags'], values: values as Arguments['values'], positionals }
}

/** Reads `name=value` arguments. */
export function pairsOf(args: readonly string[], example: string): Record<string, string> {
  const pairs = new Map<string, string>()
  for (const arg of args) {
    const [, name, value] = /^\s*([A-Za-z_$][\w$]*)\s*=\s*(\S.*?)\s*$/s.exec(arg) ?? []
    if (!name || !value) throw usageError(`Expected a pair such as ${example}, but got ${show(arg)}.`)
    if (pairs.has(name)) throw usageError(`'${name}' stands twice. Run the command once for each.`)
    pairs.set(name, value)
  }
  return Object.fromEntries(pairs)
}
