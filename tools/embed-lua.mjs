// Embeds the Lua in a TypeScript file, so that bundlers need no loader.
import { existsSync, readFileSync, writeFileSync } from 'node:fs';

const readLua = (name) => readFileSync(`lib/stores/redis/scripts/${name}`, 'utf8');
const lua = readLua('main.lua').replace(/--#include (\S+)/g, (_line, name) => readLua(name));
const source = `// Generated from scripts/*.lua by \`npm run build\`.\nexport const SCRIPT: string = ${JSON.stringify(lua)};\n`;

// The type check runs beside tests that read the file, and must not empty it under them.
const target = 'lib/stores/redis/script.generated.ts';
if (!existsSync(target) || readFileSync(target, 'utf8') !== source) writeFileSync(target, source);
