#!/usr/bin/env python3
"""A negotiation policy that goes by cost: keryx run --negotiation examples/policy/thrifty.py

The node writes one question a line, and reads one JSON answer for each.
"""

import json
import sys
from typing import Any

# About what it costs to have a routine written, with its examples.
WRITING_TOKENS = 4000


def decide(question: dict[str, Any]) -> object:
    match question["decide"]:
        case "negotiate":
            return question["calls"] >= 2 or question["invited"]
        case "play":
            if len(question["document"]) > 20_000:
                return {"move": "reject", "text": "the document is too long to be read cheaply"}
            return {"move": "usual"}
        case "learn" if question["method"] == "write":
            return question["calls"] >= 4 and question["tokens"] >= WRITING_TOKENS
        case "learn":
            return question["calls"] >= 3
        case _:
            return True


for line in sys.stdin:
    print(json.dumps(decide(json.loads(line))), flush=True)
