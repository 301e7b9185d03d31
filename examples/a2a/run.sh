#!/usr/bin/env bash
# Bob shares an A2A server, and an A2A client on Alice's side uses it. First: pip install 'a2a-sdk[http-server]' uvicorn
source "$(dirname "$0")/../two-nodes.sh"

python3 "$(dirname "$0")/server.py" >"$folder/url" &
until [ -s "$folder/url" ]; do kill -0 $! && sleep 0.1; done

did=$(bob agent add shouter --a2a "$(cat "$folder/url")" --allow anyone --json | field "['did']")
python3 "$(dirname "$0")/client.py" "$(alice connect "$did" --a2a)" "hello from behind a relay"

# It also takes natural language.
alice ask "$did" "and hello again"
