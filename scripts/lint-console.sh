#!/usr/bin/env bash
# Runs Biome and TypeScript's checker on the console. Arguments go to Biome, as in --write.
set -euo pipefail
cd "$(dirname "$0")/../gateway/console"

tools=${KERYX_CACHE:-${XDG_CACHE_HOME:-$HOME/.cache}/keryx}/console-tools
packages=(@biomejs/biome@2.6.11 typescript@5.9.3)
if [ "$(cat "$tools/installed" 2>/dev/null)" != "${packages[*]}" ]; then
  command -v npm >/dev/null || { echo "lint: npm is missing; install Node.js 20 or later" >&2; exit 1; }
  echo "setup: installing ${packages[*]} into $tools" >&2
  npm install --silent --no-audit --no-fund --prefix "$tools" "${packages[@]}" >&2
  echo "${packages[*]}" >"$tools/installed"
fi
"$tools/node_modules/.bin/biome" check --error-on-warnings "$@" .
"$tools/node_modules/.bin/tsc" --project jsconfig.json
