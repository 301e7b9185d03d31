#!/usr/bin/env bash
# venv.sh NAME PACKAGE…: prints the bin folder of a Python environment in the user's cache that has these packages.
set -euo pipefail

venv=${KERYX_CACHE:-${XDG_CACHE_HOME:-$HOME/.cache}/keryx}/$1-venv
shift
if [ "$(cat "$venv/installed" 2>/dev/null)" != "$*" ]; then
  echo "setup: installing $* into $venv" >&2
  python3 -m venv --clear "$venv" >&2
  "$venv/bin/pip" install --quiet --disable-pip-version-check "$@" >&2
  echo "$*" >"$venv/installed"
fi
echo "$venv/bin"
