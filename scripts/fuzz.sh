#!/usr/bin/env bash
# fuzz.sh [TARGET…]: runs each fuzz target, or those named, for FUZZ_SECONDS (600) on one core.
set -euo pipefail
cd "$(dirname "$0")/.."

version=0.13.1
cache=${KERYX_CACHE:-${XDG_CACHE_HOME:-$HOME/.cache}/keryx}
tool=$cache/cargo-fuzz-$version
if [ ! -x "$tool/bin/cargo-fuzz" ]; then
  echo "setup: installing cargo-fuzz $version into $tool" >&2
  cargo install --locked --quiet --debug --root "$tool" "cargo-fuzz@$version"
fi
PATH=$tool/bin:$PATH

# cargo-fuzz sets RUSTFLAGS, which hides the flags that the set-up wrote.
RUSTFLAGS=$(sed -n 's/^rustflags = //p' .cargo/config.toml | sed 's/", "/ /g' | tr -d '[]"')
export RUSTFLAGS
# Sanitizers need nightly Rust. The decoders have no unsafe code, and overflow checks stay on.
options=(--sanitizer none --features libfuzzer --codegen-units 16 --target-dir "$cache/fuzz-target")

env -u RUSTFLAGS cargo run --locked --quiet --bin seeds -- fuzz/corpus
[ $# -gt 0 ] || set -- $(ls fuzz/corpus)
for target in "$@"; do
  cargo fuzz run "${options[@]}" "$target" -- -max_total_time="${FUZZ_SECONDS:-600}" \
    -max_len=16384 -timeout=10 -rss_limit_mb=1024 -malloc_limit_mb=64 -print_final_stats=1
done
