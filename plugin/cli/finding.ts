export interface Finding {
  readonly check: string
  /** Only an `error` fails the command. */
  readonly level: 'ok' | 'warning' | 'error'
  readonly message: string
  readonly remedy?: string
}

export const fine = (check: string, message: string): Finding => ({ check, level: 'ok', message })
export const warning = (check: string, message: string, remedy: string): Finding => ({
  check,
  level: 'warning',
  message,
  remedy,
})
export const failure = (check: string, message: string, remedy: string): Finding => ({
  check,
  level: 'error',
  message,
  remedy,
})
