import { createReadStream } from 'node:fs';
import { Body, Controller, Get, Header, Post, StreamableFile } from '@nestjs/common';
import { BurstDto } from './burst.dto.js';
import { type Burst, BurstService } from './burst.service.js';

@Controller()
export class DemoController {
  constructor(private readonly bursts: BurstService) {}

  @Get()
  @Header('Content-Security-Policy', `default-src 'self'; img-src data:`)
  page(): StreamableFile {
    return publicFile('index.html', 'text/html');
  }

  @Get('demo/page.css')
  styles(): StreamableFile {
    return publicFile('page.css', 'text/css');
  }

  @Get('demo/page.js')
  script(): StreamableFile {
    return publicFile('page.js', 'text/javascript');
  }

  @Post('demo/bursts')
  burst(@Body() dto: BurstDto): Promise<Burst> {
    return this.bursts.fire(dto);
  }
}

function publicFile(name: string, type: string): StreamableFile {
  const content = createReadStream(new URL(`public/${name}`, import.meta.url));
  return new StreamableFile(content, { type: `${type}; charset=utf-8` });
}
