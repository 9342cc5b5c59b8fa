import { Body, Controller, Get, Inject, Injectable, Param, Post, Query } from '@nestjs/common';
import { SetMetadata, Sse, UseGuards, UseInterceptors } from '@nestjs/common';
import { Reflector } from '@nestjs/core';
import { fromRequest, LockInterceptor, WithUserAssetLock } from 'nestjs-distributed-lock';
import { defer, finalize, from, Observable, race, retry } from 'rxjs';

/** Signs the `x-user` header in, and refuses every route that asks for a role. */
@Injectable()
class Doorman {
  constructor(private readonly reflector: Reflector) {}

  canActivate(context) {
    const request = context.switchToHttp().getRequest();
    const id = request.headers['x-user'];
    request.user = id && { id };
    return !this.reflector.get('role', context.getHandler());
  }
}

/** A timeout interceptor whose time is up when the test says so. */
@Injectable()
export class Impatient {
  constructor(@Inject('script') private readonly script) {}

  intercept(_context, next) {
    return race(next.handle(), from(this.script.timeUp));
  }
}

const retrying = { intercept: (_context, next) => next.handle().pipe(retry(1)) };
const me = fromRequest((request) => request.user.id);

/** Every route calls `script.work()`, which the test supplies. */
@Controller()
@UseGuards(Doorman)
export class Teller {
  constructor(@Inject('script') private readonly script) {}

  @Get('users/:userId')
  @WithUserAssetLock('userId')
  async named(@Param('userId') _id) {
    return this.run();
  }

  @WithUserAssetLock(me)
  @Get('me')
  async mine(@Query() query) {
    return this.run(query);
  }

  @Get('deep/:userId')
  async deep(@Param('userId') id) {
    return this.named(id);
  }

  @Post('body')
  @WithUserAssetLock('dto.userId')
  async body(@Body() dto) {
    return this.run(dto);
  }

  @Get('pay/:to')
  @WithUserAssetLock([me, 'to'])
  async pay(@Param('to') _to) {
    return this.run();
  }

  @Get('stream')
  @WithUserAssetLock(me)
  stream(): Observable<unknown> {
    return defer(() => this.run());
  }

  @Get('deep-stream')
  deepStream() {
    return this.streamFor(1).pipe(finalize(() => (this.script.unsubscribed = true)));
  }

  @WithUserAssetLock('userId')
  private streamFor(userId): Observable<unknown> {
    return defer(() => this.run(userId));
  }

  @Sse('events')
  @WithUserAssetLock(me)
  events(): Observable<unknown> {
    return defer(() => this.run());
  }

  @Get('twice')
  @UseInterceptors(LockInterceptor)
  @WithUserAssetLock(me, { reentrant: false })
  async twice() {
    return this.run();
  }

  @Get('impatient')
  @UseInterceptors(Impatient)
  @WithUserAssetLock(me)
  async impatient() {
    return this.run();
  }

  @Get('retried/:userId')
  @UseInterceptors(retrying)
  @WithUserAssetLock('userId')
  async retried(@Param('userId') _id) {
    return this.run();
  }

  @WithUserAssetLock(me)
  @SetMetadata('role', 'admin')
  @Get('admin/above')
  async above() {
    return this.run();
  }

  @Get('admin/below')
  @SetMetadata('role', 'admin')
  @WithUserAssetLock(me)
  async below() {
    return this.run();
  }

  private async run(input?) {
    this.script.runs++;
    return { result: await this.script.work(input) };
  }
}
