#!/usr/bin/env bash
# run.sh KERYX [PROGRAM…]: installs the peers, and prints each program's rates as a line of JSON.
set -euo pipefail
KERYX_BIN=$(realpath "$1")
export KERYX_BIN
shift
cd "$(dirname "$0")/../.."
cache=${KERYX_CACHE:-${XDG_CACHE_HOME:-$HOME/.cache}/keryx}

bin=$(scripts/venv.sh bench "a2a-sdk[http-server]==1.3.*" httptools "mcp==2.*" nats-py "slim-bindings==3.3.*" uvicorn uvloop hatchling)
"$bin/pip" install --quiet --disable-pip-version-check --no-deps --no-build-isolation --force-reinstall ./sdk/python >&2

# Syncing always needs nats-server 2.10. Debian 13's package runs on older systems too.
nats_server() {
  if nats-server --version 2>/dev/null | grep -Eq 'v2\.(1[0-9]|[2-9][0-9])'; then command -v nats-server; return; fi
  local folder=$cache/nats mirror=${DEBIAN_MIRROR:-http://deb.debian.org/debian} entry
  if [ ! -x "$folder/usr/sbin/nats-server" ]; then
    entry=$(curl -fsS "$mirror/dists/trixie/main/binary-$(dpkg --print-architecture)/Packages.xz" | xz -d | sed -n '/^Package: nats-server$/,/^$/p')
    mkdir -p "$folder"
    curl -fsS -o "$folder/package.deb" "$mirror/$(sed -n 's/^Filename: //p' <<<"$entry")" || return
    sha256sum --quiet -c <<<"$(sed -n 's/^SHA256: //p' <<<"$entry")  $folder/package.deb" >&2 || return
    dpkg-deb -x "$folder/package.deb" "$folder" || return
  fi
  echo "$folder/usr/sbin/nats-server"
}

[ $# -gt 0 ] || set -- keryx slim a2a nats uagents
for name in "$@"; do
  program=scripts/bench/with_$name.py
  case $name in
    nats)
      if server=$(nats_server); then "$bin/python" "$program" "$server"; else echo "NATS is left out: put nats-server 2.10 or later on the PATH" >&2; fi
      ;;
    uagents)
      # It contacts outside services whatever it is told, so it gets a network of its own.
      if unshare -rn ip link set lo up 2>/dev/null; then
        unshare -rn sh -c 'ip link set lo up && exec "$@"' sh "$(scripts/venv.sh uagents uagents==0.26.1 uvloop)/python" "$program"
      else
        echo "uAgents is left out: it needs a network namespace" >&2
      fi
      ;;
    mcp) "$bin/python" "$program" "$(scripts/venv.sh mcp-proxy mcp-proxy==0.13.0)/mcp-proxy" ;;
    keryx) "$bin/python" "$program" "$(scripts/build-typescript.sh)" ;;
    *) "$bin/python" "$program" ;;
  esac
done
