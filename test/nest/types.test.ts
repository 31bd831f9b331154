import { join } from 'node:path';
import { fileURLToPath } from 'node:url';
import { expect, test } from '@jest/globals';
import ts from 'typescript';

test("the decorators' functions are typed from their method, and wrong ones do not compile", () => {
  const root = fileURLToPath(new URL('../..', import.meta.url));
  const file = join(root, 'test/nest/types.check.ts');
  const { config } = ts.readConfigFile(join(root, 'tsconfig.json'), ts.sys.readFile);
  const program = ts.createProgram([file], ts.convertCompilerOptionsFromJson(config.compilerOptions, root).options);
  const faults = program.getSemanticDiagnostics(program.getSourceFile(file)!);
  expect(ts.formatDiagnostics(faults, ts.createCompilerHost({}))).toBe('');
}, 120_000);
