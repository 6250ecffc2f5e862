import type { KeyPart } from './key-shape.js'

/** What all spellings of one id have in common. */
export type Folded = string | null

const UUID = /^\{?[0-9A-F]{4}(?:-?[0-9A-F]{4}){7}\}?$/
const OTHER_RADIX = /^[+-]?(0X[0-9A-F]+|0O[0-7]+|0B[01]+)$/
const DECIMAL = /^[+-]?(?=\.?\d)(\d*)(?:\.(\d*))?(?:E\s*([+-]?\d+))?$/
const NOT_ASCII = /[^\0-\x7f]/

/**
 * Maps every spelling that Postgres reads as one uuid, integer, numeric, char(n) or citext to one string.
 * Distinct ids may fold together, which only withdraws an entry too many.
 */
export function fold(part: KeyPart): Folded {
  if (part === null) return null
  let text = foldCase(String(part)).trim()
  // A uuid of digits alone is also a number, so it goes on through the same steps.
  if (UUID.test(text)) text = text.replace(/[{}-]/g, '')
  return foldNumber(text.replaceAll('_', '')) ?? text
}

function foldCase(text: string): string {
  if (!NOT_ASCII.test(text)) return text.toUpperCase()
  // Locales disagree on dotted i and final sigma, and a lone surrogate reaches Postgres as U+FFFD.
  return text.toWellFormed().normalize('NFKD').toLowerCase().toUpperCase().replace(/\p{M}/gu, '')
}

function foldNumber(text: string): string | undefined {
  const inOtherRadix = OTHER_RADIX.exec(text)?.[1]
  const parsed = DECIMAL.exec(inOtherRadix ? BigInt(inOtherRadix).toString() : text)
  if (!parsed) return undefined
  const [, whole = '', fraction = '', exponent = '0'] = parsed
  const digits = (whole + fraction).replace(/^0+/, '')
  let end = digits.length
  while (digits[end - 1] === '0') end--
  if (end === 0) return '0'
  const power = Number(exponent) - fraction.length + digits.length - end
  return power === 0 ? digits.slice(0, end) : `${digits.slice(0, end)}E${power}`
}
