import type { Cachewall } from '../../cachewall.js';
import { CachewallError, quote } from '../../common/errors.js';
import { toHttpException } from '../exceptions.js';
import type { NotFounds } from '../not-founds.js';
import type { Declared } from './declaration.js';
import { type Signature, signatureOf } from './signature.js';

/** One decorated method of one concrete class, in one application. */
export class Site {
  readonly wall: Cachewall;
  readonly notFounds: NotFounds;
  readonly declared: Declared;
  readonly signature: Signature;
  /** `Class.method`, after the concrete class. */
  readonly defaultName: string;
  readonly label: string;

  constructor(wall: Cachewall, notFounds: NotFounds, concrete: object, declared: Declared) {
    const { prototype, name, decorator } = declared;
    // A method that is reached through `super` must not share a name with the one that overrides it.
    const isOverridden = ownerOf(concrete, name) !== prototype;
    const classes = (isOverridden ? [concrete, prototype] : [concrete]).map((each) => each.constructor.name);
    this.wall = wall;
    this.notFounds = notFounds;
    this.declared = declared;
    this.signature = signatureOf(prototype, name);
    this.defaultName = [...classes, String(name)].join('.');
    this.label = `@${decorator} on ${this.defaultName}`;
  }

  /** Throws the error, as an `HttpException` if it is Cachewall's. */
  readonly fail = (error: unknown): never => {
    throw toHttpException(error, this.wall);
  };

  refuse(problem: string): never {
    throw new CachewallError('INVALID_OPTION', `${this.label}: ${problem}`);
  }

  /** A mistyped name would otherwise leave the real cache stale, and nobody would know. */
  requireCache(name: string): void {
    if (Object.hasOwn(this.wall.stats().caches, name)) return;
    this.refuse(`no cache is named ${quote(name)}. Correct the name, or list it under "caches" in CachewallModule`);
  }

  /** For decorators that take the method's result as all that it does. */
  requireResult(instead: string): void {
    if (this.signature.repliesItself) {
      this.refuse(`it replies through @Res(), @Next() or @Sse(), so its result is not its reply. ${instead}`);
    }
  }
}

function ownerOf(prototype: object, name: string | symbol): object {
  return Object.hasOwn(prototype, name) ? prototype : ownerOf(Object.getPrototypeOf(prototype) as object, name);
}
