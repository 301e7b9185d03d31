"""Runs tasks through two real nodes, with a scripted model. Its figures are simulated."""

import json
import random
import threading
import urllib.request
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

BYTES_PER_TOKEN = 4


class Declared(Exception):
    """A skill's declared error. Its argument is the name."""


class Declined(Exception):
    """The task's rules forbid the request."""


class Pending(Exception):
    """The model needs this call's result before it can go on."""


@dataclass
class Skill:
    run: Callable
    input: dict
    output: dict
    idempotent: bool = True
    errors: tuple = ()


@dataclass
class Task:
    description: str
    input: dict
    output: dict
    skills: dict[str, Skill]
    # The right reply, from the request and a function that calls a skill.
    answer: Callable
    # The request with a number. The model's own examples have the numbers from 100 on.
    request: Callable
    # What the model writes as the body of `handle(q, skills)`, if it is asked.
    routine: str = "defer()"
    # The model words these fields differently each time.
    prose: tuple = ()
    rules: str = ""
    # What the skills return in the model's examples, if not what they really would.
    imagined: dict[str, Callable] = field(default_factory=dict)


def toml(value):
    if isinstance(value, dict):
        return "{" + ", ".join(f"{json.dumps(key)} = {toml(item)}" for key, item in value.items()) + "}"
    if isinstance(value, list | tuple):
        return "[" + ", ".join(map(toml, value)) + "]"
    return json.dumps(value)


class Stage:
    """One HTTP server for the model and for the skills of the task at hand."""

    def __init__(self, error_rate=0.0):
        self.task = None
        # By the model's name, which is that of the node that asks.
        self.tokens = Counter()
        self.asked = Counter()
        self.lock = threading.Lock()
        self.runs = []
        self.error_rate = error_rate
        self.dice = random.Random()
        stage = self

        class Handler(BaseHTTPRequestHandler):
            def do_POST(self):
                given = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
                with stage.lock:
                    status, answer = stage.serve(self.path.split("/")[-1], given)
                body = json.dumps(answer).encode()
                self.send_response(status)
                self.send_header("Content-Length", str(len(body)))
                self.end_headers()
                self.wfile.write(body)

            def log_message(self, *_):
                pass

        self.server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server.server_port}"
        threading.Thread(target=self.server.serve_forever, daemon=True).start()

    def flags(self, name):
        return "--listen", "127.0.0.1:0", "--model-url", f"{self.url}/v1", "--model", name

    def close(self):
        self.server.shutdown()
        self.server.server_close()

    def add(self, member, name, skills, rules=""):
        """Gives a node an agent with these skills, and returns its DID."""
        text = f"rules = {toml(rules)}\n" if rules else ""
        for skill, spec in skills.items():
            command = [
                "curl",
                "-s",
                "--noproxy",
                "*",
                "--fail-with-body",
                "--data-binary",
                "@-",
                f"{self.url}/{skill}",
            ]
            keys = {"name": skill, "command": command, "input": spec.input, "output": spec.output}
            keys |= {"idempotent": spec.idempotent, "errors": spec.errors}
            text += "[[skill]]\n" + "".join(f"{key} = {toml(value)}\n" for key, value in keys.items())
        path = member.home / f"{name}.toml"
        path.write_text(text)
        return member.add(name, "--skills", str(path))

    def serve(self, name, given):
        if name == "completions":
            # Its mistakes follow from the prompt, so that the order of concurrent requests changes nothing.
            prompt = json.dumps(given["messages"][1:])
            self.asked[prompt] += 1
            self.dice.seed(f"{self.asked[prompt]} {prompt}")
            message = self.complete(given["messages"])
            read, written = (len(json.dumps(part)) // BYTES_PER_TOKEN for part in (given, message))
            self.tokens[given["model"]] += read + written
            return 200, {
                "choices": [{"message": message}],
                "usage": {"prompt_tokens": read, "completion_tokens": written},
            }
        self.runs.append(name)
        try:
            return 200, self.task.skills[name].run(given)
        except Declared as error:
            return 409, {"error": {"name": error.args[0], "message": "It cannot be done"}}

    def complete(self, messages):
        instructions = messages[0]["content"]
        if instructions.startswith("Write a JavaScript"):
            body = "return {}" if self.errs() else self.task.routine
            return {"content": f"function handle(q, skills) {{ {body} }}"}
        if instructions.startswith("Make up"):
            examples = [example for number in range(100, 105) if (example := self.example(number))]
            if examples:
                examples[-1]["reply"] = self.slip(examples[-1]["reply"])
            return {"content": json.dumps({"examples": examples})}
        if instructions.startswith("Judge"):
            return {"content": json.dumps({"reason": "", "yes": not self.errs()})}
        if instructions.startswith("A caller proposes"):
            return {"content": json.dumps({"move": "reject" if self.errs() else "ratify", "text": ""})}
        request = json.loads(messages[1]["content"].removeprefix("Please: "))["request"]
        return self.step(request, [json.loads(one["content"]) for one in messages if one["role"] == "tool"])

    def step(self, request, results):
        def call(skill, given):
            if not results:
                raise Pending(skill, self.slip(given))
            result = results.pop(0)
            if isinstance(result, dict) and "error" in result:
                raise Declared(result["error"]["name"]) if isinstance(result["error"], dict) else Declined
            return result

        try:
            return {"content": json.dumps(self.slip(self.reworded(self.task.answer(request, call))))}
        except Pending as pending:
            name, arguments = pending.args
        except (Declined, Declared):
            name, arguments = "decline", {"reason": "It cannot be done"}
        return {"tool_calls": [{"id": "1", "function": {"name": name, "arguments": json.dumps(arguments)}}]}

    def example(self, number):
        request = self.task.request(number)
        steps = []

        def call(skill, given):
            output = self.task.imagined.get(skill, self.task.skills[skill].run)(given)
            steps.append({"skill": skill, "input": given, "output": output})
            return output

        try:
            reply = self.reworded(self.task.answer(request, call))
        except Declined:
            return {"request": request, "steps": [], "reply": None, "refused": True}
        except Declared:
            return None
        return {"request": request, "steps": steps, "reply": reply, "refused": False}

    def reworded(self, reply):
        return reply | {key: f"{reply[key]} Enjoy{'!' * self.dice.randint(1, 50)}" for key in self.task.prose}

    def errs(self):
        return self.dice.random() < self.error_rate

    def slip(self, value):
        """Now and then, the value with one of its texts changed."""
        places = list(texts_in(value := json.loads(json.dumps(value))))
        if places and self.errs():
            holder, key = self.dice.choice(places)
            others = sorted({other[at] for other, at in places if at == key} - {holder[key]})
            holder[key] = self.dice.choice(others or [f"{holder[key]}{self.dice.randrange(10)}"])
        return value


def texts_in(value):
    for key, item in (
        value.items() if isinstance(value, dict) else enumerate(value if isinstance(value, list) else [])
    ):
        if isinstance(item, str):
            yield value, key
        else:
            yield from texts_in(item)


def post(member, route, body):
    """A request of the node's default agent. An error comes back like an answer, with `error`."""
    url, token = member.api
    headers = {"Authorization": f"Bearer {token}", "Content-Type": "application/json"}
    request = urllib.request.Request(f"{url}/v1/agents/default/{route}", json.dumps(body).encode(), headers)
    try:
        with urllib.request.urlopen(request, timeout=120) as response:
            return json.load(response)
    except urllib.error.HTTPError as refusal:
        with refusal:
            return json.load(refusal)


def call_task(member, did, task, request):
    described = {"description": task.description, "input": task.input, "output": task.output}
    return post(member, "calls", {"to": did, "task": described, "request": request})
