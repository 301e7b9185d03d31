#!/usr/bin/env bash
# Runs ruff and mypy on the Python in the repository, from an environment in the user's cache.
set -euo pipefail
cd "$(dirname "$0")/.."

venv=${KERYX_CACHE:-${XDG_CACHE_HOME:-$HOME/.cache}/keryx}/lint-venv
if [ ! -x "$venv/bin/ruff" ] || [ ! -x "$venv/bin/mypy" ]; then
  echo "setup: installing ruff and mypy into $venv" >&2
  python3 -m venv --clear "$venv"
  "$venv/bin/pip" install --quiet --disable-pip-version-check ruff mypy
fi

"$venv/bin/ruff" check --no-cache .
"$venv/bin/ruff" format --no-cache --check examples scripts
"$venv/bin/mypy" --strict --cache-dir /dev/null examples scripts/proof
