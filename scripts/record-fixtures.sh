#!/usr/bin/env bash
# Records fixtures/N for this build's format N, which must have none yet. See docs/compatibility.md.
set -euo pipefail
cd "$(dirname "$0")/.."

cargo test --locked --workspace --quiet --no-run --lib --test cli
PYTHONPATH=tests/proof python3 tests/interop/homes.py "${CARGO_TARGET_DIR:-target}/debug/keryx"
KERYX_FIXTURES=write cargo test --locked --workspace --quiet --lib a_capture_made_now
