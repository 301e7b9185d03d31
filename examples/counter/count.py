"""A skill: the request comes as JSON on standard input, and the reply goes to standard output."""

import json
import sys

request = json.load(sys.stdin)
json.dump({"words": len(request["text"].split())}, sys.stdout)
