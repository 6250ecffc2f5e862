/** An error that Fastify answers with its status. */
export class Refusal extends Error {
  constructor(
    readonly statusCode: number,
    message: string,
  ) {
    super(message)
  }
}

export function found<Row>(row: Row | null | undefined): Row {
  if (row === null || row === undefined) throw new Refusal(404, 'Not found.')
  return row
}
