"""Three made-up services. Each skills file names one of them as this program's argument."""

import json
import sys
import zlib
from typing import Any

Json = dict[str, Any]


def pick(count: int, *words: str) -> int:
    """A number below `count` that is always the same for these words."""
    return zlib.crc32(" ".join(words).encode()) % count


def flight(request: Json) -> Json:
    route = (request["from"], request["to"], request["day"])
    return {"carrier": f"Air {request['from']}", "fare": 80 + pick(600, *route)}


def hotel(request: Json) -> Json:
    return {"name": f"Hotel {request['town']}", "cents_per_night": 6000 + 250 * pick(40, request["town"])}


def weather(request: Json) -> Json:
    when = (request["location"], request["day"])
    return {"sky": ["sunny", "cloudy", "rainy"][pick(3, *when)], "temp_c": 4 + pick(28, *when)}


if __name__ == "__main__":
    service = {"flight": flight, "hotel": hotel, "weather": weather}[sys.argv[1]]
    json.dump(service(json.load(sys.stdin)), sys.stdout)
