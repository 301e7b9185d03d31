#!/usr/bin/env bash
# Prints a folder whose node_modules has A2A's JavaScript SDK in both versions, and a web server for it.
set -euo pipefail

exec "$(dirname "$0")/npm.sh" a2a @a2a-js/sdk@1.3.0 a2a-old@npm:@a2a-js/sdk@0.3.14 express@5.3.0
