// Puts a private copy of Redis in one folder, with the user's own package tools and sources. Needs no root.
import { execFileSync, spawnSync } from 'node:child_process';
import fs from 'node:fs';
import { dirname, join } from 'node:path';

const INSTALL_LINES = {
  brew: 'brew install redis',
  'apt-get': 'sudo apt-get install redis-server',
  dnf: 'sudo dnf install valkey || sudo dnf install redis',
  pacman: 'sudo pacman -S valkey',
  apk: 'sudo apk add redis',
  zypper: 'sudo zypper install redis',
};

/** Tries each route until `launcher` is a working server. Gives a line for each route that failed. */
export function installPrivateCopy(launcher, isUsable) {
  const routes = { micromamba: fromConda, mamba: fromConda, conda: fromConda, 'apt-get': fromApt };
  const failures = [];
  for (const [tool, fetchInto] of Object.entries(routes).filter(([tool]) => isInstalled(tool))) {
    console.error(`No Redis found. Fetching a private copy with ${tool} into ${dirname(launcher)}`);
    fs.mkdirSync(dirname(launcher), { recursive: true });
    // A folder per attempt and a final rename keep interrupted and simultaneous runs apart.
    const folder = fs.mkdtempSync(join(dirname(launcher), `${tool}-`));
    const [downloads, root, draft] = ['downloads', 'root', 'launcher'].map((name) => join(folder, name));
    try {
      fs.mkdirSync(downloads);
      fs.writeFileSync(draft, `#!/bin/sh\n${fetchInto(root, downloads, tool)} "$@"\n`, { mode: 0o755 });
      if (!isUsable(draft)) throw new Error('its Redis is too old or does not run here');
      fs.rmSync(downloads, { recursive: true });
      fs.renameSync(draft, launcher);
      break;
    } catch (error) {
      fs.rmSync(folder, { recursive: true, force: true });
      failures.push(`${tool}: ${(error.stderr || error.message).trim().split('\n').at(-1)}`);
    }
  }
  return failures;
}

export function installHint() {
  if (process.platform === 'win32') return `wsl --install, then run the tests there after: ${INSTALL_LINES['apt-get']}`;
  if (process.platform === 'darwin') return INSTALL_LINES.brew;
  const tool = Object.keys(INSTALL_LINES).find(isInstalled);
  return INSTALL_LINES[tool] ?? 'micromamba install -c conda-forge redis-server';
}

function fromConda(root, downloads, tool) {
  const env = {
    ...process.env,
    CONDA_PKGS_DIRS: downloads,
    CONDA_REGISTER_ENVS: 'false',
  };
  run(tool, ['create', '-y', '-p', root, '--override-channels', '-c', 'conda-forge', 'redis-server>=6.2'], { env });
  return `exec ${quoted(join(root, 'bin/redis-server'))}`;
}

// With lists and a cache of its own, apt downloads the package and whichever libraries this system lacks.
function fromApt(root, downloads) {
  for (const folder of ['lists', 'archives']) fs.mkdirSync(join(downloads, folder, 'partial'), { recursive: true });
  const config = join(downloads, 'apt.conf');
  const hooks = ['Pre-Invoke', 'Post-Invoke', 'Post-Invoke-Success'].map((hook) => `#clear APT::Update::${hook};`);
  const folders = [`Dir::State::Lists "${downloads}/lists";`, `Dir::Cache "${downloads}";`];
  fs.writeFileSync(config, [...hooks, ...folders, 'Debug::NoLocking "true";', ''].join('\n'));
  const apt = (command) => run('apt-get', ['-c', config, ...command.split(' ')]);
  apt('update');
  apt('install -y --download-only --reinstall --no-install-recommends redis-tools');
  for (const file of fs.readdirSync(join(downloads, 'archives')).filter((name) => name.endsWith('.deb'))) {
    run('dpkg-deb', ['-x', join(downloads, 'archives', file), root]);
  }
  // Debian ships one binary, which takes its role from the name that it is called by.
  const server = join(root, 'usr/bin/redis-server');
  fs.symlinkSync('redis-check-rdb', server);
  const libraries = fs.readdirSync(root, { recursive: true }).filter((file) => /\.so(\.\d+)*$/.test(file));
  const libraryPath = [...new Set(libraries.map((file) => join(root, dirname(file))))].join(':');
  return `LD_LIBRARY_PATH=${quoted(libraryPath)} exec ${quoted(server)}`;
}

function run(command, args, options) {
  execFileSync(command, args, { stdio: 'pipe', encoding: 'utf8', timeout: 300_000, maxBuffer: 2 ** 26, ...options });
}

function isInstalled(tool) {
  return !spawnSync(tool, ['--version']).error;
}

function quoted(text) {
  return `'${text.replaceAll("'", `'\\''`)}'`;
}
