import { request as httpRequest } from 'node:http';
import { createRequire } from 'node:module';
import { json } from 'node:stream/consumers';
import { jest } from '@jest/globals';
import { NestFactory } from '@nestjs/core';

/** Jest on Node 20 cannot `require` an ES module, as Fastify's middleware plug-in does with one. */
export async function importFastifyAdapter() {
  const middie = createRequire(import.meta.url).resolve('@fastify/middie');
  const path = createRequire(middie).resolve('path-to-regexp');
  const pathToRegexp = await import(path);
  jest.doMock(path, () => pathToRegexp);
  return (await import('@nestjs/platform-fastify')).FastifyAdapter;
}

/** For `apps.start({ create })`: an HTTP app on a free loopback port. */
export function listening(adapter) {
  return async (module, options) => {
    const app = await NestFactory.create(module, adapter, options);
    await app.listen(0, '127.0.0.1');
    return app;
  };
}

/** Sends one request, on a connection of its own unless given an `agent`. */
export function send(app, path, { body, ...options }: any = {}): Promise<any> {
  const { port } = app.getHttpServer().address();
  const method = body ? 'POST' : 'GET';
  return new Promise((resolve, reject) => {
    const request = httpRequest({
      host: '127.0.0.1',
      port,
      path,
      method,
      agent: false,
      ...options,
    });
    request.on('error', reject).on('response', (response) => {
      const { statusCode: status, headers, socket } = response;
      const { localPort } = socket;
      json(response).then((body) => resolve({ status, headers, body, localPort }), reject);
    });
    if (body) request.setHeader('content-type', 'application/json');
    request.end(JSON.stringify(body));
  });
}
