import { describe, expect, it } from '@jest/globals';
import { Body, createParamDecorator, ForbiddenException, Param, Query } from '@nestjs/common';
import {
  fromRequest,
  LockConfigError,
  LockKeyError,
  LockParam,
  WithLock,
  WithUserAssetLock,
} from 'nestjs-distributed-lock';
import { rejection, useApps } from './apps.js';

const apps = useApps();
const held = () => apps.held();
const f = (a, b) => a + b;

/** Applies `decorator` to a method, as a class definition does. */
function decorate(decorator, method) {
  class Wallet {}
  const descriptor = { value: method, writable: true, configurable: true };
  decorator(Wallet.prototype, 'run', descriptor);
  Object.defineProperty(Wallet.prototype, 'run', descriptor);
  return Wallet;
}

async function call(decorator, method, ...args) {
  const { service } = await apps.build(decorate(decorator, method));
  return service.run(...args);
}

describe('@WithUserAssetLock finds the id', () => {
  it.each<any>([
    ['in a parameter', 'userId', (_note, userId) => held(userId), ['x', 42]],
    ['in a destructured parameter', 'userId', ({ userId }) => held(userId), [{ userId: 42 }]],
    ['by its new name', 'id', ({ user: { userId: id } }) => held(id), [{ user: { userId: 42 } }]],
    ['by its property, once minified', 'userId', ({ userId: e }) => held(e), [{ userId: 42 }]],
    ['in an array pattern', 'userId', ([, userId]) => held(userId), [[7, 42]]],
    ['after a default with a comma', 'userId', (a = f(1, 2), userId) => held(a, userId), [7, 42]],
    ['in a defaulted parameter', 'userId', (userId = 7) => held(userId), [42]],
    ['in a literal default', 'userId', ({ userId = 42 } = {}) => held(userId), []],
    ['along a path', 'dto.user.id', (dto) => held(dto), [{ user: { id: 42 } }]],
    ['through a function', (_a, dto) => dto.id, held, [7, { id: 42 }]],
  ])('%s', async (_where, source, method, args) => {
    expect(await call(WithUserAssetLock(source), method, ...args)).toEqual(['asset:42']);
  });

  it('of several users, from an array of sources and from a function', async () => {
    const decorator = WithUserAssetLock(['dto.from', (dto) => dto.to]);
    const keys = await call(decorator, (dto) => held(dto), { from: 2, to: [3, 1, 2] });
    expect(keys).toEqual(['asset:1', 'asset:2', 'asset:3']);
  });

  it('by the name in a route decorator, and by @LockParam before any other', async () => {
    class Wallet {
      @WithUserAssetLock(['a', 'b', 'c.id'])
      routed(@Param('a') _1, @Query('b') _2, @Body('c') _3) {
        return held();
      }
      @WithUserAssetLock('userId')
      marked(userId, @LockParam('userId') _owner) {
        return held(userId);
      }
    }
    const { service } = await apps.build(Wallet);
    expect(await service.routed(1, 2, { id: 3 })).toEqual(['asset:1', 'asset:2', 'asset:3']);
    expect(await service.marked(1, 2)).toEqual(['asset:2']);
  });

  it('in an inherited method that uses super and private fields', async () => {
    class Root {
      keys() {
        return held();
      }
    }
    class Base extends Root {
      #calls = 0;
      @WithUserAssetLock('userId')
      async withdraw(userId) {
        return [++this.#calls, userId, await super.keys()];
      }
    }
    const { service } = await apps.build(class Wallet extends Base {});
    expect(await service.withdraw(42)).toEqual([1, 42, ['asset:42']]);
  });

  it('under every spelling that a database takes for the same row', async () => {
    class ObjectId {
      toString = () => '65f0c0ffee';
    }
    const { service } = await apps.build(decorate(WithUserAssetLock('id'), (id) => held(id)));
    for (const id of [42, 42n, '42', '042', '+42', ' 42 ']) {
      expect(await service.run(id)).toEqual(['asset:42']);
    }
    const uuid = '6f9619ff-8b86-d011-b42d-00c04fc964ff';
    expect(await service.run(uuid.toUpperCase())).toEqual([`asset:${uuid}`]);
    expect(await service.run(0)).toEqual(['asset:0']);
    expect(await service.run(new ObjectId())).toEqual(['asset:65f0c0ffee']);
    expect(await service.run('{a:b}%')).toEqual(['asset:%7Ba%3Ab%7D%25']);
  });
});

describe('an unusable id', () => {
  const ids = [undefined, null, '', NaN, true, 1.5, 2 ** 53, {}, [1, 2]];

  it('is an error that names the method and the source, and nothing runs', async () => {
    let runs = 0;
    const Wallet = decorate(WithUserAssetLock('dto.userId'), async (dto) => [dto, runs++]);
    const { service } = await apps.build(Wallet);
    for (const dto of [...ids.map((userId) => ({ userId })), undefined, null]) {
      const error = await rejection(service.run(dto));
      expect(error).toBeInstanceOf(LockKeyError);
      expect(error.message).toMatch(/Wallet\.run.*'dto\.userId'/);
    }
    expect(runs).toBe(0);
  });

  it.each<any>([
    ['a default that only the method can compute', 'id', (id = f(1, 2)) => id],
    ['a default overruled by such a default', 'id', ({ id = 1 } = { id: f(1, 2) }) => id],
    ['a function that trips over the missing value', (dto) => dto.user.id, held],
    ['a function that returns no ids', () => [], held],
    ['a function that is async', async () => 42, held],
  ])('is also %s', async (_what, source, method) => {
    await expect(call(WithUserAssetLock(source), method)).rejects.toThrow(LockKeyError);
  });

  it("does not hide a key function's own error", async () => {
    const forbidden = new ForbiddenException();
    const refuse = () => {
      throw forbidden;
    };
    await expect(call(WithUserAssetLock(refuse), held)).rejects.toBe(forbidden);
  });
});

describe('@WithLock', () => {
  it('gives (a:b, c) and (a, b:c) different locks', async () => {
    const { service } = await apps.build(decorate(WithLock('x:#{a}:#{b}'), (a, b) => held(a, b)));
    expect(await service.run('a:b', 'c')).toEqual(['x:a%3Ab:c']);
    expect(await service.run('a', 'b:c')).toEqual(['x:a:b%3Ac']);
  });

  it("uses constant keys and functions' results as given, and keeps a hash tag", async () => {
    const decorator = WithLock(['all:007', (id) => `raw:${id}`, 'tag:{#{id}}']);
    const keys = await call(decorator, (id) => held(id), 'a:b');
    expect(keys).toEqual(['all:007', 'raw:a:b', 'tag:{a%3Ab}']);
  });

  it('calls a key function on the instance', async () => {
    class Shop {
      tenant = 'acme';
      @WithLock(function (this: Shop) {
        return this.tenant;
      })
      run() {
        return held();
      }
    }
    expect(await (await apps.build(Shop)).service.run()).toEqual(['acme']);
  });

  it.each([undefined, '', 42, 'a{b'])('refuses %p from a function', async (key) => {
    const decorator = WithLock(() => key);
    await expect(call(decorator, held)).rejects.toThrow(/Wallet\.run got no lock key/);
  });

  it('leaves data at a Redis key of the same name untouched', async () => {
    await apps.server.client.set('user:1', 'data');
    expect(await call(WithLock('user:#{id}'), (id) => held(id), 1)).toEqual(['user:1']);
    expect(await apps.server.client.get('user:1')).toBe('data');
    expect(await apps.server.client.pttl('user:1')).toBe(-1);
  });

  it('labels its locks with the method, and with a template that holds no id', async () => {
    const events = apps.events('acquire');
    await call(WithLock('order:#{id}'), async (id) => id, 42);
    await call(WithLock(String), async (id) => id, 42);
    await call(WithUserAssetLock('id'), async (id) => id, 42);
    const templates = events.map((event) => event.template);
    expect(templates).toEqual(['order:#{id}', 'Wallet.run', 'asset:#{userId}']);
    for (const { label } of events) expect(label).toMatch(/ Wallet\.run$/);
  });
});

describe('defining the class fails', () => {
  it.each<any>(
    [
      [
        WithUserAssetLock('userID'),
        /Wallet\.run .*'userID'.*userId, amount.*@LockParam\('userID'\)/,
      ],
      [WithLock('order:#{dto.id}'), /no parameter 'dto'/],
      [WithUserAssetLock('userId.'), /not a parameter's name/],
      [WithUserAssetLock('#{userId}'), /not a parameter's name/],
      [WithLock('order:#{}'), /not a parameter's name/],
      [WithLock('order:#{userId'), /write each value as #\{name\}/],
      [WithLock('order:${userId}'), /write each value as #\{name\}/],
      [WithLock('order:}#{userId}'), /braces/],
      [WithLock(''), /blank/],
      [WithLock([]), /non-empty array/],
      [WithLock(undefined), /not undefined/],
      [WithUserAssetLock(0), /must lock a string/],
      [WithLock('a', { leaseMs: 0 }), /Wallet\.run: leaseMs/],
      [WithLock('a', { leaseMs: -1 }), /leaseMs/],
      [WithLock('a', { leaseMs: 12.5 }), /leaseMs/],
      [WithLock('a', { leaseMs: NaN }), /leaseMs/],
      [WithLock('a', { lease: 5 }), /'lease'/],
      [WithLock('a', 5000), /must be an object/],
    ].map(([decorator, message]) => [message, decorator]),
  )('with an error like %p', (message, decorator) => {
    const define = () => decorate(decorator, async (userId, amount) => [userId, amount]);
    expect(define).toThrow(LockConfigError);
    expect(define).toThrow(message);
  });

  it('when a name fits two parameters', () => {
    expect(() => {
      class Wallet {
        @WithUserAssetLock('id')
        async run(@Param('id') _account, id) {
          return id;
        }
      }
      return Wallet;
    }).toThrow(/several parameters called 'id'/);
  });

  it("rather than take a custom decorator's argument for a name", () => {
    const Session = createParamDecorator(() => 'x');
    expect(() => {
      class Wallet {
        @WithUserAssetLock('userId')
        async run(@Session('userId') _session) {}
      }
      return Wallet;
    }).toThrow(/no parameter 'userId'/);
  });

  it('on a static method, a property, or with a malformed helper', () => {
    expect(() => WithLock('a')(class {}, 'run', { value: held })).toThrow(/instance methods/);
    expect(() => WithLock('a')({}, 'run', undefined)).toThrow(/instance methods/);
    expect(() => LockParam('dto.id')).toThrow(LockConfigError);
    expect(() => LockParam('id')(class {}, undefined, 0)).toThrow(/not a constructor/);
    expect(() => fromRequest('user.id')).toThrow(/must be a function/);
  });
});
