import { Duplex } from 'node:stream';
import { PGlite } from '@electric-sql/pglite';
import { Pool } from 'pg';

/** An ordinary `pg` pool whose server is PGlite, a PostgreSQL in this process's memory. */
export class EmbeddedPool extends Pool {
  static async open(): Promise<Pool> {
    return new EmbeddedPool(await PGlite.create());
  }

  private constructor(private readonly pglite: PGlite) {
    // PGlite has one session, so the pool has one connection.
    super({ max: 1, user: 'postgres', ssl: false, stream: () => new PGliteSocket(pglite) });
  }

  override async end(): Promise<void> {
    await super.end();
    await this.pglite.close();
  }
}

/** Takes the place of `pg`'s TCP socket. */
class PGliteSocket extends Duplex {
  constructor(private readonly pglite: PGlite) {
    super();
  }

  setNoDelay(): void {}

  ref(): void {}

  /** The session outlives its connections, and the last one may have left a transaction open. */
  connect(): void {
    this.pglite.exec('ROLLBACK').then(
      () => this.emit('connect'),
      (error: Error) => this.destroy(error),
    );
  }

  override _read(): void {}

  override _write(message: Buffer, _encoding: string, done: (error?: Error) => void): void {
    this.pglite.execProtocolRaw(message).then((reply) => {
      // A copy, since PGlite reuses its buffer.
      this.push(Buffer.from(reply));
      done();
    }, done);
  }

  override _final(done: () => void): void {
    this.push(null);
    done();
  }
}
