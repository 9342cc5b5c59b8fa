import type { ServerResponse } from 'node:http';
import { type ArgumentsHost, type ExecutionContext, HttpException } from '@nestjs/common';
import { isEventStream } from '../nest-internals.js';

const GRAPHQL_CONTEXT = 2;

/** The request as guards see it, if the handler serves HTTP or GraphQL. */
export function requestOf(context: ArgumentsHost): any {
  const type = context.getType<string>();
  if (type === 'http') return context.switchToHttp().getRequest();
  return type === 'graphql' ? context.getArgByIndex(GRAPHQL_CONTEXT)?.req : undefined;
}

/** Node's own response. Express extends it, and Fastify keeps it in `raw`. */
export function responseOf(context: ArgumentsHost): ServerResponse | undefined {
  const given = context.getType() === 'http' ? context.getArgByIndex(1) : requestOf(context)?.res;
  const response = given?.raw ?? given;
  // Nest also calls the context 'http' when a third-party transport does not name its own.
  return typeof response?.setHeader === 'function' ? response : undefined;
}

/** The client has left. For an event stream that is the normal end, and does not count. */
export function hasClientLeft(context: ExecutionContext): boolean {
  const response = responseOf(context);
  if (response === undefined || !isDisconnected(response)) return false;
  return !isEventStream(context);
}

/** One per response, however many resolvers of a GraphQL request wait on it. */
const disconnects = new WeakMap<ServerResponse, AbortSignal>();

/** Aborts when the client leaves before its answer. */
export function disconnectSignal(response: ServerResponse): AbortSignal {
  const known = disconnects.get(response);
  if (known !== undefined) return known;
  const disconnect = new AbortController();
  const onClose = (): void => {
    // An HttpException, so that Nest does not log it as a fault. 499 is nginx's status for this.
    if (!response.headersSent) disconnect.abort(new HttpException('The client hung up.', 499));
  };
  if (isDisconnected(response)) onClose();
  else response.once('close', onClose);
  disconnects.set(response, disconnect.signal);
  return disconnect.signal;
}

/** Under HTTP/2 this socket stands for the request's own stream. */
function isDisconnected(response: ServerResponse): boolean {
  return response.req?.socket?.destroyed === true;
}
