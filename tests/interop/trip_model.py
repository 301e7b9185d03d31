"""A scripted model for examples/trip, in OpenAI's format. Usage: trip_model.py PORT"""

import json
import re
import sys
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any

Json = dict[str, Any]

HOTEL_ROUTINE = """function handle({ city, nights }, skills) {
  const { name, cents_per_night } = skills["find-hotel"]({ town: city });
  return { hotel: name, total: (nights * cents_per_night) / 100 };
}"""


def skill_input(skill: str, request: Json) -> Json:
    fields = {
        "find-flight": {"from": "origin", "to": "destination", "day": "date"},
        "find-hotel": {"town": "city"},
        "forecast": {"location": "place", "day": "date"},
    }
    return {field: request[source] for field, source in fields[skill].items()}


def reply(skill: str, request: Json, result: Json) -> Json:
    match skill:
        case "find-flight":
            return {"airline": result["carrier"], "price": result["fare"]}
        case "find-hotel":
            return {"hotel": result["name"], "total": request["nights"] * result["cents_per_night"] / 100}
        case _:
            return {"outlook": result["sky"], "celsius": result["temp_c"]}


def complete(asked: Json) -> Json:
    instructions, said, last = (asked["messages"][index]["content"] for index in (0, 1, -1))
    if instructions.startswith("Write a JavaScript"):
        return {"content": HOTEL_ROUTINE}
    if instructions.startswith("Make up"):
        return {"content": json.dumps({"examples": []})}
    if instructions.startswith("A caller proposes"):
        return {"content": json.dumps({"move": "ratify", "text": ""})}
    skill = asked["tools"][0]["function"]["name"]
    question = re.search(r"in (?P<place>\w+) on (?P<date>[\d-]+)\?", said)
    request = question.groupdict() if question else json.loads(said)["request"]
    if asked["messages"][-1]["role"] != "tool":
        function = {"name": skill, "arguments": json.dumps(skill_input(skill, request))}
        return {"tool_calls": [{"id": "1", "type": "function", "function": function}]}
    answer = reply(skill, request, json.loads(last))
    return {"content": f"It will be {answer['outlook']}." if question else json.dumps(answer)}


class Model(BaseHTTPRequestHandler):
    def do_POST(self) -> None:
        asked = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        body = json.dumps({"choices": [{"message": complete(asked)}]}).encode()
        self.send_response(200)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_: object) -> None:
        pass


server = ThreadingHTTPServer(("127.0.0.1", int(sys.argv[1])), Model)
print("ready", flush=True)
server.serve_forever()
