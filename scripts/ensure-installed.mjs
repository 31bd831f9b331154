// Lets `npm start`, `npm test` and `npm run bench` work on a fresh clone. The argument is the package's folder.
import { execSync } from 'node:child_process';
import { statSync } from 'node:fs';
import { join } from 'node:path';

const folder = process.argv[2] ?? '.';
const changedAt = (file) => statSync(join(folder, file), { throwIfNoEntry: false })?.mtimeMs ?? 0;

if (changedAt('node_modules/.package-lock.json') < changedAt('package-lock.json')) {
  execSync('npm ci --include=dev --ignore-scripts --loglevel=error', { cwd: folder, stdio: 'inherit' });
}
