"""Plans trips with flight, hotel and weather agents whose schemas differ from the planner's own.

    python3 examples/trip/plan.py --model-url http://127.0.0.1:11434/v1 --model qwen3

The arguments go to the node that serves the three agents. The planner's node has no model.
`keryx` must be on the PATH.
"""

import json
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

HERE = Path(__file__).parent
STOPS = ["Lisbon", "Oslo", "Nairobi", "Quito", "Hanoi", "Dublin", "Santiago", "Tunis"]


def keryx(home: str, *arguments: str) -> Any:
    """The first line that a command prints."""
    done = subprocess.run(
        ["keryx", "--json", "--home", home, *arguments], stdout=subprocess.PIPE, check=False
    )
    if done.returncode != 0 or not done.stdout:
        raise SystemExit(f"keryx {arguments[0]} failed: {done.stdout.decode()}")
    return json.loads(done.stdout.splitlines()[0])


@contextmanager
def node(*flags: str) -> Iterator[str]:
    """Runs a node, and gives its home folder."""
    with tempfile.TemporaryDirectory() as home:
        command = ["keryx", "run", "--json", "--home", home, "--listen", "127.0.0.1:0", *flags]
        with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as process:
            try:
                ready = process.stdout.readline() if process.stdout else b""
                if b"peer_id" not in ready:
                    raise SystemExit(f"the node did not start: {ready.decode()}\n{__doc__}")
                yield home
            finally:
                process.terminate()


def plan(planner: str, agents: dict[str, str], number: int) -> None:
    origin, city, date = STOPS[number - 1], STOPS[number], f"2027-05-{10 + 2 * number}"
    requests = {
        "flights": {"origin": origin, "destination": city, "date": date},
        "hotels": {"city": city, "nights": 2 + number % 3},
        "weather": {"place": city, "date": date},
    }
    print(f"{origin} to {city} on {date}")
    for name, request in requests.items():
        answer = keryx(
            planner, "call", agents[name], "--task", str(HERE / f"tasks/{name}.json"), json.dumps(request)
        )
        result = json.dumps(answer["question"] or answer["result"])
        print(
            f"  {name:8}{result:52} {answer['answered_by']}, {answer['model_calls']} model calls", flush=True
        )


def main() -> None:
    if len(sys.argv) < 2:
        raise SystemExit(__doc__)
    with (
        node(*sys.argv[1:]) as services,
        node("--join", keryx(services, "status")["addresses"][0]) as planner,
    ):
        words = {"flights": "flight", "hotels": "hotel", "weather": "weather"}
        for name in words:
            keryx(services, "agent", "add", name, "--skills", str(HERE / f"{name}.toml"), "--allow", "anyone")
        agents = {name: keryx(planner, "find", word)["did"] for name, word in words.items()}
        for number in range(len(STOPS)):
            plan(planner, agents, number)


if __name__ == "__main__":
    main()
