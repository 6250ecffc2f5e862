import { type CanActivate, Controller, type ExecutionContext, Get, Module, Param, Put, UseGuards } from '@nestjs/common'
import { NestFactory } from '@nestjs/core'
import type { Request } from 'express'
import { Bus, Keyed } from 'grant-cache/core'
import pg from 'pg'
import { loadGrants, SET_ROLE } from '../roles.js'

const pool = new pg.Pool({ connectionString: process.env.DATABASE_URL }).on('error', console.error)
const bus = new Bus({ pool })
const grants = new Keyed({ bus, topic: 'grants', key: ['tenantId', 'accountId'], load: loadGrants, coalesce: true })

class Requires implements CanActivate {
  constructor(private readonly permission: string) {}

  async canActivate(context: ExecutionContext): Promise<boolean> {
    const request = context.switchToHttp().getRequest<Request<{ tenantId: string }>>()
    // A stand-in for sign-in: it believes a header.
    const accountId = request.get('x-account')
    const held = accountId ? await grants.load({ tenantId: request.params.tenantId, accountId }) : null
    return held?.permissions.includes(this.permission) ?? false
  }
}

@Controller(':tenantId')
class TenantController {
  @Get('notes')
  @UseGuards(new Requires('note.read'))
  notes(): string[] {
    return []
  }

  @Put('members/:accountId/role/:role')
  @UseGuards(new Requires('member.edit'))
  changeRole(
    @Param() { tenantId, accountId, role }: Record<'tenantId' | 'accountId' | 'role', string>,
  ): Promise<object> {
    // Resolves once committed and settled.
    return bus.transaction(async (tx) => {
      await tx.query(SET_ROLE, [tenantId, accountId, role])
      await grants.forget(tx, { tenantId, accountId })
      return { role }
    })
  }
}

@Module({ controllers: [TenantController] })
class AppModule {
  onModuleInit(): Promise<void> {
    return bus.start()
  }

  onApplicationShutdown(): Promise<void> {
    return bus.close().then(() => pool.end())
  }
}

const app = await NestFactory.create(AppModule, { logger: ['error', 'warn'] })
await app.listen(Number(process.env.PORT ?? 3000), '127.0.0.1')
console.log(await app.getUrl())
process.once('SIGTERM', () => void app.close())
