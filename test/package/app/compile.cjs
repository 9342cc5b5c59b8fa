// As `tsc` without `skipLibCheck`, by the app's own TypeScript. It leaves out the declarations of
// other packages, which take most of the time and say nothing about ours.
const ts = require('typescript');

const config = require('./tsconfig.json');
const { fileNames, options, errors } = ts.parseJsonConfigFileContent(config, ts.sys, __dirname);
const program = ts.createProgram(fileNames, options);
const isOurs = ({ fileName }) => !/node_modules\/(?!nestjs-distributed-lock\/)/.test(fileName);

const problems = [
  ...errors,
  ...program.getOptionsDiagnostics(),
  ...program
    .getSourceFiles()
    .filter(isOurs)
    .flatMap((file) => [
      ...program.getSyntacticDiagnostics(file),
      ...program.getSemanticDiagnostics(file),
      // Without a file, this would check them all.
      ...program.emit(file).diagnostics,
    ]),
  ...program.getGlobalDiagnostics(),
];
console.log(ts.formatDiagnostics(problems, ts.createCompilerHost(options)));
process.exitCode = problems.length > 0 ? 1 : 0;
