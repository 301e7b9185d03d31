#!/usr/bin/env bash
# typescript-types.sh KERYX_BINARY [--check]: writes the TypeScript SDK's types from that node's OpenAPI document.
set -euo pipefail
keryx=$(realpath "$1")
cd "$(dirname "$0")/.."
types=sdk/typescript/src/openapi.ts

# Apart from the SDK's own tools, since it needs the compiler's older API.
tools=$(scripts/npm.sh openapi openapi-typescript@7.13.0 typescript@5.9.3)/node_modules/.bin
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT

# The node ends when its standard input closes.
coproc NODE { exec "$keryx" run --json --supervised --listen none --home "$scratch/home" 2>"$scratch/log"; }
node=$NODE_PID
input=${NODE[1]}
read -r _ <&"${NODE[0]}" || { cat "$scratch/log" >&2; exit 1; }
node --input-type=module - "$scratch/home" >"$scratch/openapi.json" <<'JS'
import { readFileSync } from "node:fs";
const read = (name) => readFileSync(`${process.argv[2]}/${name}`, "utf8").trim();
const headers = { authorization: `Bearer ${read("api.token")}` };
console.log(await (await fetch(`${read("api.url")}/v1/openapi.json`, { headers })).text());
JS
exec {input}>&-
wait "$node"

{
  echo "// Written by scripts/typescript-types.sh from the node's OpenAPI document."
  "$tools/openapi-typescript" "$scratch/openapi.json" --default-non-nullable=false --empty-objects-unknown
} >"$scratch/types"

if [ "${2:-}" != --check ]; then
  cp "$scratch/types" $types
elif ! diff -u $types "$scratch/types" >&2; then
  echo "$types is out of date; run: scripts/typescript-types.sh $1" >&2
  exit 1
fi
