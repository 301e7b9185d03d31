#!/usr/bin/env bash
# Checks the dependencies' licences and sources, and that no banned crate ships. deny.toml has the rules.
set -euo pipefail
cd "$(dirname "$0")/.."

version=0.19.0
tool=${KERYX_CACHE:-${XDG_CACHE_HOME:-$HOME/.cache}/keryx}/cargo-deny-$version
if [ ! -x "$tool/bin/cargo-deny" ]; then
  echo "setup: installing cargo-deny $version into $tool" >&2
  conda=$(type -P micromamba mamba conda | head -1 || true)
  if [ -z "$conda" ] || ! "$conda" create -y -q -p "$tool" --override-channels -c conda-forge "cargo-deny=$version" >&2; then
    cargo install --locked --quiet --root "$tool" "cargo-deny@$version"
  fi
fi
"$tool/bin/cargo-deny" --locked check licenses sources bans
