import { describe, expect, it } from '@jest/globals';
import { EventEmitter } from 'node:events';
import { readFileSync } from 'node:fs';
import { inspect } from 'node:util';
import { runInNewContext } from 'node:vm';
import { range } from '../support/range.js';
import { bytesOf, copiesOf, failureOf, nested, newCodec } from './support.js';

const shown = (value: unknown) => inspect(value, { depth: null, maxArrayLength: null, maxStringLength: null });
const withHole = (array: unknown[]) => (delete array[1], array);

describe('a stored value', () => {
  it.each<[string, unknown]>([
    ['falsy values', [0, '', false, NaN, [], null, undefined]],
    ['undefined alone', undefined],
    ['text alone', 'text'],
    ['numbers', [-0, 63, 64, -1, 2 ** 31, -(2 ** 31), 0.1, Infinity, -Infinity, Number.MIN_VALUE]],
    ['bigints', [0n, -1n, 2n ** 64n, -(7n ** 900n)]],
    ['texts', ['é', '日本', '😀', '\ud800', '\udc00'.repeat(200), '\0', 'x'.repeat(127), 'ÿ'.repeat(128)]],
    ['many short texts', range(3000).map((n) => (n % 2 ? `item number ${n}` : `товар номер ${n}`))],
    ['dates', [new Date(0), new Date(-1), new Date(8.64e15)]],
    ['maps and sets', new Map<unknown, unknown>([[{ a: 1 }, new Set([1n, 'a', [2]])]])],
    ['binary', [Buffer.from('ab'), Buffer.alloc(0), new Float64Array([NaN, -0]), new BigInt64Array([-1n])]],
    ['half-precision floats', new Float16Array([0.5, -0])],
    ['a view of part of a buffer', new Int16Array([1, 2, 3, 4]).subarray(1, 3)],
    ['raw buffers', [new Uint8Array([1, 2]).buffer, new DataView(new Uint8Array([3]).buffer)]],
    ['a RegExp', Object.assign(/a\/(?<b>.)/giu, { lastIndex: 2 })],
    ['undefined properties', { a: undefined }],
    ['no prototype', Object.assign(Object.create(null), { a: 1 })],
    ['keys that look like code', { '"}; throw 1; //': 1, '\\': 2, '\u2028': 3, '\ud800': 4, '': 5, toString: 6 }],
    ['keys that are ids', { 7: 'a', 4294967295: 'b', '007': 'c', '-1': 'd' }],
    ['many keys', Object.fromEntries(range(300).map((n) => [`key${n}`, n]))],
    [
      'many shapes',
      range(300).flatMap((n) => [
        { a: 1, [`k${n}`]: n },
        { a: 2, [`k${n}`]: n },
      ]),
    ],
    ['holes', [withHole([1, 2, 3]), withHole(range(100)), new Array(5)]],
    ['arrays with names', [Object.assign([1], { total: 9 }), Object.assign(range(100), { total: 9 })]],
    ['a hole and a name', Object.assign(withHole([1, 2, 3]), { total: 9 })],
  ])('keeps %s on every tier', (_, value) => {
    for (const copy of copiesOf(value)) {
      expect(shown(copy)).toBe(shown(value));
      expect(copy).toEqual(value);
    }
  });

  it('keeps an invalid date, and a huge sparse array', () => {
    for (const [date, array] of copiesOf([new Date(NaN), Object.assign([], { 4e9: 'last' })])) {
      expect(date.getTime()).toBeNaN();
      expect([array.length, Object.entries(array)]).toEqual([4e9 + 1, [['4000000000', 'last']]]);
    }
  });

  it.each(['{"__proto__":{"admin":true}}', '{"1":1,"__proto__":{"admin":true}}'])('keeps %s as data', (json) => {
    const value = JSON.parse(json);
    for (const copy of [...copiesOf(value), ...copiesOf([value, value]).map(([first]) => first)]) {
      expect(JSON.stringify(copy)).toBe(json);
      expect(Object.getPrototypeOf(copy)).toBe(Object.prototype);
    }
  });

  it('keeps cycles and shared references', () => {
    const shared = [new Date(1), Buffer.from('a'), { 1: 'id' }];
    const value: any = { first: shared, second: [...shared], map: new Map(), set: new Set(), list: [] };
    value.map.set(value, value.map);
    value.set.add(value.set);
    value.list.push(value.list);
    for (const copy of copiesOf(value)) {
      expect(copy.map.get(copy)).toBe(copy.map);
      expect(copy.set.has(copy.set)).toBe(true);
      expect(copy.list[0]).toBe(copy.list);
      for (const index of range(3)) expect(copy.first[index]).toBe(copy.second[index]);
    }
  });

  it('keeps errors with their stack, cause and hidden properties', () => {
    class Declined extends RangeError {
      code = 402;
    }
    const error = new Declined('no', { cause: new AggregateError([new TypeError('inner')], 'all') });
    for (const copy of copiesOf(error)) {
      expect(copy).toBeInstanceOf(Declined);
      expect([copy.message, copy.stack, Object.keys(copy)]).toEqual(['no', error.stack, ['code']]);
      expect(copy.cause.errors[0]).toBeInstanceOf(TypeError);
      expect(Object.prototype.toString.call(copy)).toBe('[object Error]');
    }
  });

  it('keeps a property that is not enumerable out of JSON', () => {
    for (const copy of copiesOf(Object.defineProperty({ id: 1 }, 'password', { value: 'secret' }))) {
      expect([JSON.stringify(copy), copy.password]).toEqual(['{"id":1}', 'secret']);
    }
  });

  it('may come from another realm', () => {
    const value = runInNewContext('({ a: [new Date(1), new Map([[1, new Set()]]), /a/, new Uint8Array(1)] })');
    const fromNode = failureOf(() => readFileSync(new URL('missing', import.meta.url)));
    for (const copy of copiesOf(value)) expect(shown(copy)).toBe(shown(value));
    for (const copy of copiesOf(fromNode)) expect([copy instanceof Error, copy.code]).toEqual([true, 'ENOENT']);
  });

  it('is out of reach of the original, of other readers and of its bytes', () => {
    const make = () => ({ list: [{ n: 1 }], at: new Date(5), map: new Map([[1, 2]]), bytes: Buffer.from('abc') });
    const spoil = (value: ReturnType<typeof make>) => {
      value.list[0]!.n++;
      value.at.setTime(0);
      value.map.clear();
      value.bytes.fill(0);
    };
    const codec = newCodec();
    const original = make();
    const captured = codec.capture(original);
    spoil(original);
    const bytes = codec.encode(captured);
    bytesOf('a later value', codec);
    const [restored, decoded] = [codec.restore(bytes), codec.decode(bytes)];
    bytes.fill(0);
    for (const snapshot of [captured, restored]) spoil(snapshot.read());
    expect([captured.read(), restored.read(), decoded]).toEqual([make(), make(), make()]);
  });

  it('may nest 1000 deep and no deeper', () => {
    for (const copy of copiesOf(nested(1000))) expect(JSON.stringify(copy)).toBe(JSON.stringify(nested(1000)));
    for (const depth of [1001, 200_000]) {
      expect(failureOf(() => bytesOf(nested(depth))).message).toMatch(/^value.{0,80} nests deeper than 1000 levels/);
    }
  });
});

describe('a value that cannot be restored', () => {
  const states = new WeakMap();
  class Private {
    #secret = 1;
    reveal() {
      return this.#secret;
    }
  }
  class Keyed {
    constructor() {
      states.set(this, 1);
    }
  }
  const getter = { enumerable: true, get: () => expect('a getter').toBe('never run') };

  it.each<[string, unknown, RegExp]>([
    ['a function', () => 1, /is a function/],
    ['a symbol', Symbol('a'), /is a symbol/],
    ['a symbol key', { [Symbol('a')]: 1 }, /symbol key/],
    ['a getter', Object.defineProperty({}, 'a', getter), /\.a is a getter/],
    ['a setter', Object.defineProperty({}, 'a', { set() {} }), /\.a is a getter or setter/],
    ['a getter in an array', Object.defineProperty([1], 0, getter), /\[0\] is a getter/],
    ['a proxy', new Proxy({}, {}), /is a Proxy/],
    ['a promise', Promise.resolve(), /Await it/],
    ['a WeakMap', new WeakMap(), /built-in "WeakMap"/],
    ['a boxed number', Object(1), /built-in "Number"/],
    ['a generator', (function* () {})(), /not a class/],
    ['an emitter', new EventEmitter(), /live "EventEmitter"/],
    ['#private state', new Private(), /hidden state.*encode, decode/],
    ['inherited #private state', new (class Heir extends Private {})(), /hidden state/],
    ['state in a WeakMap', new Keyed(), /hidden state/],
    ['a subclass of URL', new (class Link extends URL {})('http://localhost/'), /encode, decode/],
    ['a subclass of Map', new (class Bag extends Map {})(), /extends the built-in Map/],
    ['inherited data', Object.create({ a: 1 }), /not a class/],
    ['a false date', Object.create(Date.prototype), /could not be read/],
    ['a false array', Object.create(Array.prototype), /is not one/],
    ['a date with a property', Object.assign(new Date(), { zone: 'UTC' }), /added properties/],
    ['a buffer with a property', Object.assign(Buffer.from('a'), { type: 'png' }), /added properties/],
    ['a short array with a hidden property', Object.defineProperty([1], 'a', { value: 1 }), /hidden properties/],
    ['a long array with a hidden property', Object.defineProperty(range(99), 'a', { value: 1 }), /hidden properties/],
    ['a long array with a symbol key', Object.assign(range(99), { [Symbol('a')]: 1 }), /symbol key/],
  ])('is refused with its path: %s', (_, part, reason) => {
    const error = failureOf(() => newCodec().capture({ rows: [1, { 'the part': part }] }));
    expect(error.code).toBe('UNSTORABLE_VALUE');
    expect(error.message).toMatch(/^value\.rows\[1\]\["the part"\]/);
    expect(error.message).toMatch(reason);
  });
});

describe('an immutable value', () => {
  it('is one deeply frozen copy, and the original stays free', () => {
    const value = { list: [{ n: 1 }], at: new Date(5), map: new Map([[1, { n: 2 }]]), set: new Set([1]) };
    const codec = newCodec([], true);
    for (const snapshot of [codec.capture(value), codec.restore(bytesOf(value))]) {
      const shared = snapshot.read();
      expect(snapshot.read()).toBe(shared);
      for (const change of [
        () => shared.list.push(1),
        () => shared.list[0].n++,
        () => shared.at.setUTCFullYear(2000),
        () => shared.map.set(2, 2),
        () => shared.map.get(1).n++,
        () => shared.set.clear(),
      ]) {
        expect(change).toThrow(TypeError);
      }
      expect(shared).toStrictEqual(value);
      expect(codec.decode(codec.encode(snapshot))).toStrictEqual(value);
      expect(newCodec().capture(shared).read()).toStrictEqual(value);
    }
    expect(Object.isFrozen(value.list)).toBe(false);
    expect(Object.isFrozen(codec.decode(bytesOf(value)).list)).toBe(true);
  });

  it('is copied for each reader if it holds something that cannot be frozen', () => {
    const url = { name: 'URL', class: URL, encode: String, decode: (href: string) => new URL(href) };
    const codec = newCodec([url], true);
    const [bytes, pattern, link] = [Buffer.from('a'), /a/g, new URL('http://a/')].map((it) => codec.capture({ it }));
    bytes!.read().it.fill(0);
    pattern!.read().it.test('a');
    link!.read().it.pathname = '/b';
    expect([`${bytes!.read().it}`, pattern!.read().it.lastIndex, link!.read().it.href]).toEqual(['a', 0, 'http://a/']);
    expect(Object.isFrozen(bytes!.read())).toBe(true);
  });

  it('shares a converted class that is declared immutable', () => {
    class Reply {
      constructor(readonly body: Buffer) {}
    }
    const encode = (reply: Reply) => reply.body;
    const option = { name: 'Reply', class: Reply, encode, decode: (body: Buffer) => new Reply(body), immutable: true };
    const snapshot = newCodec([option], true).capture(new Reply(Buffer.from('a')));
    expect(snapshot.read()).toBe(snapshot.read());
  });
});
