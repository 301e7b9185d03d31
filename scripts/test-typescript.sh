#!/usr/bin/env bash
# test-typescript.sh KERYX_BINARY [NODE_OPTION…]: the TypeScript SDK's tests, and the check that its types are current.
set -euo pipefail
KERYX_BIN=$(realpath "$1")
export KERYX_BIN
shift
cd "$(dirname "$0")/.."

scripts/typescript-types.sh "$KERYX_BIN" --check
sdk=$(scripts/build-typescript.sh)
unset KERYX_URL KERYX_TOKEN
exec node --enable-source-maps --test --test-reporter=spec --test-timeout=240000 \
  --test-concurrency="${KERYX_TEST_JOBS:-1}" "$@" "$sdk"/build/test/*.test.js
