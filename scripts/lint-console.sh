#!/usr/bin/env bash
# Runs Biome and TypeScript's checker on the console. Arguments go to Biome, as in --write.
set -euo pipefail
cd "$(dirname "$0")/.."

tools=$(scripts/npm.sh lint @biomejs/biome@2.6.11 typescript@5.9.3)/node_modules/.bin
cd gateway/console
"$tools/biome" check --error-on-warnings "$@" .
"$tools/tsc" --project jsconfig.json
