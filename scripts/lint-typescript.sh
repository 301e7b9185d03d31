#!/usr/bin/env bash
# Runs Biome and TypeScript's checker on the TypeScript SDK and its examples. Arguments go to Biome, as in --write.
set -euo pipefail
cd "$(dirname "$0")/.."

tools=$(scripts/npm.sh lint @biomejs/biome@2.6.11 typescript@5.9.3)/node_modules/.bin
cd sdk/typescript
"$tools/biome" check --error-on-warnings "$@" . ../../examples/typescript
../../scripts/build-typescript.sh >/dev/null
# With an older compiler than the SDK's own, and with its declarations checked too, as a user's project may.
"$tools/tsc" --project tsconfig.examples.json
