#!/usr/bin/env bash
# Bob shares a published MCP server, and an MCP host on Alice's side uses it. First: pip install mcp mcp-server-time
source "$(dirname "$0")/../two-nodes.sh"

did=$(bob agent add time --mcp mcp-server-time --allow anyone --json | field "['did']")
KERYX_HOME=$folder/alice python3 "$(dirname "$0")/host.py" "$did"

# Its tools are also typed skills.
alice call "$did" get_current_time '{"timezone": "Europe/Oslo"}'
