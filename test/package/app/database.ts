// The README's example needs a DataSource. This one has no server; test/fence runs it on real ones.
import { Global, Module } from '@nestjs/common';
import { DataSource } from 'typeorm';

const accounts = { findOneByOrFail: async () => ({ cents: 100 }), save: async () => {} };
const useValue = { getRepository: () => accounts };

@Global()
@Module({ providers: [{ provide: DataSource, useValue }], exports: [DataSource] })
export class DatabaseModule {}
