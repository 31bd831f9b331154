import { Observable } from 'rxjs';

/** What Nest's decorators say about how a method is called. */
export interface Signature {
  /** A parameter that stands for the caller or its connection, and so is not data. */
  readonly context: string | undefined;
  readonly repliesItself: boolean;
  readonly takesResponse: boolean;
  readonly returnsObservable: boolean;
  /** How many arguments a resolver reads. Without parameter decorators GraphQL passes its context too. */
  readonly arity: number | undefined;
}

// Spelled out because most belong to optional packages. Each transport numbers its parameter decorators in its own way.
const RESPONSE = '1';
const NEXT = '2';
const TRANSPORTS: [marker: string, contexts: Record<string, string>][] = [
  ['path', { 0: '@Req()', [RESPONSE]: '@Res()', [NEXT]: '@Next()', 7: '@Session()' }],
  ['microservices:pattern', { 6: '@Ctx()' }],
  ['websockets:message_mapping', { 0: '@ConnectedSocket()', 13: '@Ack()' }],
];
const GRAPHQL_CONTEXTS: Record<string, string> = { 1: '@Context()', 2: '@Info()' };

export function signatureOf(prototype: object, name: string | symbol): Signature {
  const method = Reflect.get(prototype, name) as object;
  const has = (key: string): boolean => Reflect.hasMetadata(key, method);
  const parameters = (Reflect.getMetadata('__routeArguments__', prototype.constructor, name) ?? {}) as object;
  const kinds = Object.keys(parameters).map((key) => key.split(':')[0]!);
  const contexts = TRANSPORTS.find(([marker]) => has(marker))?.[1] ?? GRAPHQL_CONTEXTS;
  const takesResponse = has('path') && (kinds.includes(RESPONSE) || kinds.includes(NEXT));
  const passesThrough = Reflect.getMetadata('__responsePassthrough__', prototype.constructor, name) === true;
  const isResolver = has('graphql:resolver_type') || has('graphql:resolver_property');
  const types = Reflect.getMetadata('design:paramtypes', prototype, name) as unknown[] | undefined;
  return {
    context: kinds.map((kind) => contexts[kind]).find(Boolean),
    repliesItself: has('__sse__') || (takesResponse && !passesThrough),
    takesResponse,
    returnsObservable: Reflect.getMetadata('design:returntype', prototype, name) === Observable,
    arity: isResolver && kinds.length === 0 ? types?.length : undefined,
  };
}
