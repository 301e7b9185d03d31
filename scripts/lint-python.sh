#!/usr/bin/env bash
# Runs ruff on all the Python in the repository, and mypy on what is not a test.
set -euo pipefail
cd "$(dirname "$0")/.."

bin=$(scripts/peers.sh)
"$bin/ruff" check --no-cache .
"$bin/ruff" format --no-cache --check examples scripts sdk tests

# A cache for each set of options, since a change of options empties it.
cache=${KERYX_CACHE:-${XDG_CACHE_HOME:-$HOME/.cache}/keryx}/mypy
"$bin/mypy" --strict --cache-dir "$cache/sdk" sdk/python/src
"$bin/mypy" --strict --cache-dir "$cache/tools" --ignore-missing-imports examples tests/proof scripts/model scripts/package
"$bin/mypy" --strict --cache-dir "$cache/bench" --ignore-missing-imports --allow-subclassing-any scripts/bench
