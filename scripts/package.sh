#!/usr/bin/env bash
# Builds a binary that needs only the C library, and writes the archive, the wheels and the npm package to dist/.
set -euo pipefail
cd "$(dirname "$0")/.."

rocksdb=$(scripts/setup.sh --static)
# No flags, since those of the set-up lead into this machine's cache.
ROCKSDB_LIB_DIR=$rocksdb ROCKSDB_STATIC=1 CARGO_ENCODED_RUSTFLAGS='' cargo build --locked --release --package keryx
"$(scripts/venv.sh package hatchling wheel)/python" scripts/package/build.py "${CARGO_TARGET_DIR:-target}/release/keryx" dist
