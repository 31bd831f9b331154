import { type ChildProcess, spawnSync } from 'node:child_process';

/** Returns once the process has stopped. After the signal alone, it may still answer a command. */
export function freeze(child: ChildProcess): void {
  if (!child.kill('SIGSTOP')) return;
  const state = () => spawnSync('ps', ['-o', 'state=', '-p', `${child.pid}`], { encoding: 'utf8' }).stdout.trim();
  while (/^[^TtZ]/.test(state()));
}
