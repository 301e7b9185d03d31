#!/usr/bin/env bash
# Runs ruff on all the Python in the repository, and mypy on what is not a test.
set -euo pipefail
cd "$(dirname "$0")/.."

bin=$(scripts/peers.sh)
"$bin/ruff" check --no-cache .
"$bin/ruff" format --no-cache --check examples scripts sdk tests
"$bin/mypy" --strict --cache-dir /dev/null sdk/python/src
"$bin/mypy" --strict --cache-dir /dev/null --ignore-missing-imports examples tests/proof scripts/model scripts/package
"$bin/mypy" --strict --cache-dir /dev/null --ignore-missing-imports --allow-subclassing-any scripts/bench
