#!/usr/bin/env bash
# Runs Biome and TypeScript's checker on the console. Arguments go to Biome, as in --write.
# It also checks that vendor/ holds the Preact that vendor/VERSION names. With --write, it copies that one in.
set -euo pipefail
cd "$(dirname "$0")/.."

tools=$(scripts/npm.sh lint @biomejs/biome@2.6.11 typescript@5.9.3)/node_modules/.bin
preact=$(scripts/npm.sh preact "$(cat gateway/console/vendor/VERSION)")/node_modules/preact
cd gateway/console

for pair in dist/preact.mjs:preact.js hooks/dist/hooks.mjs:hooks.js LICENSE:LICENSE; do
  copy=vendor/${pair#*:}
  # The source maps are not served, and a browser cannot import a package by its name.
  text=$(sed '/^\/\/# sourceMappingURL/d; s|from"preact"|from"./preact.js"|' "$preact/${pair%:*}")
  if [ "${1:-}" = --write ]; then
    printf '%s\n' "$text" >"$copy"
  elif [ "$text" != "$(cat "$copy")" ]; then
    echo "gateway/console/$copy is not that of $(cat vendor/VERSION); run scripts/lint-console.sh --write" >&2
    exit 1
  fi
done

"$tools/biome" check --error-on-warnings "$@" .
"$tools/tsc" --project jsconfig.json
