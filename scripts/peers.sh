#!/usr/bin/env bash
# Prints the bin folder of a Python environment that has the SDK as it is now, and the other protocols' own SDKs.
set -euo pipefail
cd "$(dirname "$0")/.."

bin=$(scripts/venv.sh peers "a2a-sdk[http-server,signing]==1.3.*" "anp[api]==1.0.7" "mcp==2.*" mcp-server-time uvicorn websockets \
  fasta2a==2.1.1 fastapi python-multipart pyyaml \
  opentelemetry-sdk playwright prometheus-client pytest pytest-timeout pytest-xdist openapi-spec-validator hatchling wheel ruff mypy)
"$bin/pip" install --quiet --disable-pip-version-check --no-deps --no-build-isolation --force-reinstall ./sdk/python >&2
echo "$bin"
