export { assertCoherent } from './testing/assert-coherent.js'
export { fixedGrants } from './testing/fixed-grants.js'
export { type TestTransaction, testTransaction } from './testing/test-transaction.js'
