#!/usr/bin/env bash
# test-python.sh KERYX_BINARY [PYTEST_ARGUMENT…]: the SDK's tests, the console's, and the bridges against other projects' SDKs.
# KERYX_TEST_JOBS is how many run at once. They mostly wait, so `make test` sets it to twice the number of cores.
set -euo pipefail
programs=$(cd "$(dirname "$1")" && pwd)
shift
cd "$(dirname "$0")/.."

# From before MCP 2026-07-28 and A2A 1.0.
OLD_PEERS=$(scripts/venv.sh old-peers "a2a-sdk==0.3.*" "mcp==1.12.*" "mcp-server-time==2025.9.25" "pydantic==2.11.*" fasta2a==0.6.1)
bin=$(scripts/peers.sh)
# Here, so that installing counts against no test's time, and no two tests do it at once.
PYTHONPATH=tests/proof "$bin/python" -c "import packages; packages.prepare_tests()"
scripts/a2a-js.sh >/dev/null
scripts/build-typescript.sh >/dev/null
if [ -n "${KERYX_SLOW:-}" ]; then
  xargs scripts/venv.sh frameworks <examples/frameworks/requirements.txt >/dev/null
fi

jobs=${KERYX_TEST_JOBS:-1}
if [ "$jobs" != 1 ]; then
  set -- --numprocesses "$jobs" --dist loadgroup "$@"
fi
OLD_PEERS=$OLD_PEERS PATH=$programs:$bin:$PATH exec "$bin/pytest" --quiet "$@"
