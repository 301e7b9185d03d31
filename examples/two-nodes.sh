# Sourced by the MCP and A2A examples. Starts a relay, and Alice and Bob behind it, all on loopback.
set -euo pipefail
folder=$(mktemp -d)
trap 'kill $(jobs -p); wait; rm -r "$folder"' EXIT

field() { python3 -c "import json, sys; print(json.loads(sys.stdin.readline())$1)"; }
alice() { keryx --home "$folder/alice" "$@"; }
bob() { keryx --home "$folder/bob" "$@"; }
start() {
  keryx --home "$folder/$1" --json run "${@:2}" >"$folder/$1.json" 2>"$folder/$1.log" &
  until [ -s "$folder/$1.json" ]; do kill -0 $! && sleep 0.1; done
}

start host --listen 127.0.0.1:0 --serve relay,mailbox
host=$(field "['addresses'][0]" <"$folder/host.json")
start alice --listen none --join "$host"
start bob --listen none --join "$host"
for _ in $(seq 300); do [ "$(bob status --json | field "['agents'][0]['published']")" = True ] && break || sleep 0.1; done
