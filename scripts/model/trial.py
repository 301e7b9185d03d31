"""A real, weak model serves the trip planner's agents. Every reply is compared with the right one.

It passes if a task reaches a routine, and no routine is ever wrong. Usage: trial.py KERYX LLAMA_SERVER GGUF
"""

import importlib
import json
import os
import socket
import subprocess
import sys
import urllib.request
from collections.abc import Callable
from pathlib import Path

from harness import Failure, end, require, until, workspace
from nodes import Json, Node

TRIP = Path(__file__).resolve().parents[2] / "examples/trip"
sys.path.append(str(TRIP))
services = importlib.import_module("services")

CITIES = ["Lisbon", "Oslo", "Nairobi", "Quito", "Hanoi", "Dublin", "Santiago", "Tunis", "Perth", "Vienna"]
CALLS = len(CITIES)


def flight(number: int) -> tuple[Json, Json]:
    origin, destination, date = CITIES[number - 3], CITIES[number], f"2027-03-{number + 10}"
    found = services.flight({"from": origin, "to": destination, "day": date})
    return {"origin": origin, "destination": destination, "date": date}, {
        "airline": found["carrier"],
        "price": found["fare"],
    }


def hotel(number: int) -> tuple[Json, Json]:
    found, nights = services.hotel({"town": CITIES[number]}), number % 4 + 2
    return {"city": CITIES[number], "nights": nights}, {
        "hotel": found["name"],
        "total": found["cents_per_night"] * nights / 100,
    }


def weather(number: int) -> tuple[Json, Json]:
    place, date = CITIES[number], f"2027-03-{number + 10}"
    found = services.weather({"location": place, "day": date})
    return {"place": place, "date": date}, {"outlook": found["sky"], "celsius": found["temp_c"]}


def run_task(node: Node, name: str, make: Callable[[int], tuple[Json, Json]]) -> str:
    """A letter for each call: m or r for a right reply by the model or a routine, M or R for a wrong one."""
    did = node.one("agent", "add", name, "--skills", str(TRIP / f"{name}.toml"), "--allow", "anyone")["did"]
    letters = ""
    for request, right in map(make, range(CALLS)):
        try:
            answer = node.one(
                "call",
                did,
                "--task",
                str(TRIP / f"tasks/{name}.json"),
                json.dumps(request),
                "--timeout",
                "140",
            )
        except Failure as failure:
            print(f"  {request}: {str(failure)[-200:]}", flush=True)
            letters += "!"
            continue
        letter = answer["answered_by"][0]
        letters += letter if answer["result"] == right else letter.upper()
        if answer["result"] != right:
            print(f"  {request}: {answer['result'] or answer['question']}, and not {right}", flush=True)
    learned = node.lines("routine", "list", "--as", name)
    routines = [routine["origin"] for each in learned for routine in each["routines"]]
    print(
        f"{name}: {letters}; routines {routines}; {sum(each['tokens'] for each in learned)} tokens",
        flush=True,
    )
    return letters


def is_up(url: str) -> bool:
    try:
        return bool(
            urllib.request.build_opener(urllib.request.ProxyHandler({})).open(url, timeout=5).status == 200
        )
    except OSError:
        return False


def main(keryx: str, server: str, model: str) -> None:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = str(probe.getsockname()[1])
    with workspace("model") as folder, (folder / "llama.log").open("wb") as log:
        flags = ["-m", model, "--host", "127.0.0.1", "--port", port, "-c", "8192", "-np", "1", "--offline"]
        llama = subprocess.Popen(
            [server, *flags, "-t", str(os.cpu_count())], stdout=log, stderr=log, start_new_session=True
        )
        flags = [
            "--listen",
            "127.0.0.1:0",
            "--model-url",
            f"http://127.0.0.1:{port}/v1",
            "--model",
            "smollm2",
        ]
        node = Node(Path(keryx).resolve(), folder / "node", flags)
        node.home.mkdir()
        (node.home / "keryx.toml").write_text(
            "[limits]\nmodel_reply_tokens = 600\n[model-settings]\ntemperature = 0\n"
        )
        try:
            until("llama.cpp to start", lambda: is_up(f"http://127.0.0.1:{port}/health"), 120)
            node.start()
            doctor = subprocess.run(
                [keryx, "--home", node.home, "doctor"], capture_output=True, text=True, check=False
            )
            print(*(line for line in doctor.stdout.splitlines() if "model" in line), sep="\n", flush=True)
            print("m, r: a right reply by the model or a routine; M, R: a wrong one; !: an error", flush=True)
            tasks = {"flights": flight, "weather": weather, "hotels": hotel}
            letters = "".join(run_task(node, name, make) for name, make in tasks.items())
        finally:
            node.kill()
            end(llama)
        require("R" not in letters, "a routine gave a wrong reply")
        require("r" in letters, "no task reached a routine")


if __name__ == "__main__":
    main(*sys.argv[1:])
