#!/usr/bin/env bash
# npm.sh NAME PACKAGE…: prints a folder in the user's cache whose node_modules has these packages.
set -euo pipefail

folder=${KERYX_CACHE:-${XDG_CACHE_HOME:-$HOME/.cache}/keryx}/$1-npm
shift
if [ "$(cat "$folder/installed" 2>/dev/null)" != "$*" ]; then
  command -v npm >/dev/null || { echo "setup: npm is missing; install Node.js 20 or later" >&2; exit 1; }
  echo "setup: installing $* into $folder" >&2
  rm -rf "$folder"
  npm install --silent --no-audit --no-fund --prefix "$folder" "$@" >&2
  echo "$*" >"$folder/installed"
fi
echo "$folder"
