import type { ServerResponse } from 'node:http';
import { type ExecutionContext, HttpException } from '@nestjs/common';

const GRAPHQL_CONTEXT = 2;

/** The request as guards see it, if the handler serves HTTP or GraphQL. */
export function requestOf(context: ExecutionContext): any {
  const type = context.getType<string>();
  if (type === 'http') return context.switchToHttp().getRequest();
  return type === 'graphql' ? context.getArgByIndex(GRAPHQL_CONTEXT)?.req : undefined;
}

/** Node's own response. Express extends it, and Fastify keeps it in `raw`. */
export function responseOf(context: ExecutionContext): ServerResponse | undefined {
  if (context.getType() !== 'http') return requestOf(context)?.res;
  const response = context.switchToHttp().getResponse();
  return response.raw ?? response;
}

/** One per response, however many resolvers of a GraphQL request wait on it. */
const hangUps = new WeakMap<ServerResponse, AbortSignal>();

/** Aborts when the client leaves before its answer. */
export function hangUpSignal(response: ServerResponse): AbortSignal {
  const known = hangUps.get(response);
  if (known !== undefined) return known;
  const hangUp = new AbortController();
  const onClose = (): void => {
    // An HttpException, so that Nest does not log it as a fault. 499 is nginx's status for this.
    if (!response.writableEnded) hangUp.abort(new HttpException('The client hung up.', 499));
  };
  if (response.destroyed) onClose();
  else response.once('close', onClose);
  hangUps.set(response, hangUp.signal);
  return hangUp.signal;
}
