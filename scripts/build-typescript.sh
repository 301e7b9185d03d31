#!/usr/bin/env bash
# Prints the TypeScript SDK's folder, once its tools are installed and its dist/ and build/ are current.
set -euo pipefail
cd "$(dirname "$0")/../sdk/typescript"

# Tests that run at once all ask for it.
exec 9<package.json
flock 9

if ! cmp -s package-lock.json node_modules/.installed; then
  command -v npm >/dev/null || { echo "setup: npm is missing; install Node.js 20 or later" >&2; exit 1; }
  echo "setup: installing the TypeScript SDK's tools into $PWD/node_modules" >&2
  npm ci --silent --no-audit --no-fund --prefer-offline --ignore-scripts >&2
  cp package-lock.json node_modules/.installed
fi

sources=$(find src test bench ./*.json -type f | sort | xargs sha256sum)
if [ ! -d dist ] || [ "$(cat build/sources 2>/dev/null)" != "$sources" ]; then
  rm -rf dist build
  node_modules/.bin/tsc >&2
  node_modules/.bin/tsc --project tsconfig.test.json >&2
  echo "$sources" >build/sources
fi
pwd
