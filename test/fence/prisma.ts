import { execFile } from 'node:child_process';
import { mkdirSync, writeFileSync } from 'node:fs';
import { fileURLToPath } from 'node:url';
import { promisify } from 'node:util';

/**
 * Generates a client for `model` in build/`name`, and returns its class. That needs no native engine,
 * so Prisma is given a stand-in and downloads none.
 */
export async function generatePrisma(name, dialect, model) {
  const folder = fileURLToPath(new URL(`build/${name}-${dialect}/`, import.meta.url));
  mkdirSync(folder, { recursive: true });
  writeFileSync(
    `${folder}schema.prisma`,
    `generator client {
      provider = "prisma-client-js"
      output   = "client"
    }
    datasource db {
      provider = "${dialect === 'postgres' ? 'postgresql' : 'mysql'}"
    }
    ${model}`,
  );
  const cli = fileURLToPath(new URL('node_modules/prisma/build/index.js', import.meta.url));
  const env = { ...process.env, CHECKPOINT_DISABLE: '1', PRISMA_SCHEMA_ENGINE_BINARY: cli };
  const options = { cwd: folder, env };
  await promisify(execFile)(process.execPath, [cli, 'generate', '--no-hints'], options);
  return (await import(`${folder}client/index.js`)).default.PrismaClient;
}
