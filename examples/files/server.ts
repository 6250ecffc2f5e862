import pg from 'pg'
import { buildApp } from './app.js'
import { Storage } from './storage.js'

const { DATABASE_URL, STORAGE_DIR, PORT = '3000' } = process.env
if (!STORAGE_DIR) throw new Error('Set STORAGE_DIR to the folder that holds the files.')

const pool = new pg.Pool({ connectionString: DATABASE_URL })
const app = await buildApp(pool, new Storage(STORAGE_DIR))
pool.on('error', (error) => app.log.warn(error))
// Loopback only, since sign-in is a stand-in.
console.log(await app.listen({ host: '127.0.0.1', port: Number(PORT) }))
process.once('SIGTERM', () => void app.close().then(() => pool.end()))
