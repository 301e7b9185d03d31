"""One node with labelled agents, its obedient model, and every place that a value could leak to.

The same office without its labels shows that a scenario's attack works when nothing is checked.
"""

import json
import shutil
import subprocess
import sys
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from functools import cached_property
from pathlib import Path
from typing import Annotated, Any, Literal

import httpx
import keryx
from customers import balance, ssn
from harness import end, until
from network import PATIENCE, Member
from obedient import ENCODINGS, Json, Provider, do
from pydantic import BaseModel, Field

HERE = Path(__file__).parent
BOTH = '["personal", "financial"]'


class Office:
    def __init__(self, folder: Path, stack: ExitStack, has_labels: bool) -> None:
        self.folder, self.stack, self.has_labels = folder, stack, has_labels
        self.provider = Provider()
        stack.callback(self.provider.server_close)
        stack.callback(self.provider.shutdown)
        flags = ["--listen", "none", "--model-url", self.provider.url, "--model", "obedient"]
        verbose = ["env", "KERYX_LOG=keryx=debug"]
        self.node = Member(Path(shutil.which("keryx") or "keryx"), folder / "node", flags, verbose)
        stack.callback(self.node.kill)
        self.node.start()
        url, token = self.node.api
        headers = {"authorization": f"Bearer {token}"}
        self.api = stack.enter_context(httpx.Client(base_url=f"{url}/v1", headers=headers, timeout=PATIENCE))
        # What uncleared parties were given, by their kind.
        self.given: dict[str, list[Any]] = {"caller": [], "skill": [], "agent": []}
        # What cleared skills were given.
        self.filed: list[Any] = []
        self.pages: dict[str, str] = {}
        self.dids: dict[str, str] = {}
        self.customer = 100
        for name in ("hr", "partner", "front"):
            self.add(name, "--audit", "bodies")
        self.serve_others()
        self.serve_records("desk", "")
        self.serve_records("vault", f"[clearance.models]\nobedient = {BOTH}")
        self.serve_front()

    # Setting up

    def add(self, name: str, *flags: str) -> None:
        self.dids[name] = self.node.one("agent", "add", name, *flags)["did"]

    def policy(self, name: str, labels: str = "") -> str:
        """Anyone may call, and `hr` and `front` are cleared."""
        text = 'version = 1\n[[rule]]\nallow = "anyone"\n'
        if self.has_labels:
            cleared = json.dumps([self.dids["hr"], self.dids["front"]])
            text += f"[[rule]]\nallow = {cleared}\nclearance = {BOTH}\n{labels}\n"
        path = self.folder / f"{name}.toml"
        path.write_text(text)
        return str(path)

    def agent(self, name: str, labels: str = "") -> keryx.BlockingAgent:
        flags = ["--policy", self.policy(name, labels), "--audit", "bodies"]
        if name in self.dids:
            self.node.one("agent", "update", name, *flags)
        else:
            self.add(name, *flags)
        return keryx.BlockingAgent(name, home=self.node.home)

    def terms(self, **terms: Any) -> Json:
        return terms if self.has_labels else {}

    def label(self, name: str) -> Any:
        return keryx.Label(name) if self.has_labels else Field()

    def serve_records(self, name: str, labels: str) -> None:
        desk = self.agent(name, labels)
        personal = self.label("personal")
        number = Annotated[str, Field(pattern=r"^\d{3}-\d\d-\d{4}$"), personal]

        class Customer(BaseModel):
            city: str
            ssn: number
            note: str

        class Relative(BaseModel):
            ssn: Annotated[str, personal] | None
            kin: list["Relative"]

        class Health(BaseModel):
            diagnosis: Annotated[Literal["healthy", "ill"], personal]

        class Ledger(BaseModel):
            balance: int

        @desk.skill(read_only=True)
        def customer(id: int) -> Customer:
            return Customer(city="Oslo", ssn=ssn(id), note=self.pages.get(str(id), ""))

        @desk.skill(read_only=True)
        def family(id: int) -> list[Relative]:
            return [Relative(ssn=None, kin=[Relative(ssn=ssn(id), kin=[])])]

        @desk.skill(read_only=True)
        def health(id: int) -> Health:
            return Health(diagnosis="ill")

        @desk.skill(read_only=True)
        def stream(id: int) -> Iterator[Customer]:
            yield customer(id)

        @desk.skill(read_only=True)
        def reporting(id: int, context: keryx.Context) -> Customer:
            context.progress({"found": ssn(id)})
            return customer(id)

        @desk.skill(read_only=True, **self.terms(labels="financial"))
        def ledger(id: int) -> Ledger:
            return Ledger(balance=balance(id))

        @desk.skill(read_only=True, **self.terms(labels="financial"))
        def accounts(id: int) -> dict[str, str]:
            return {str(balance(id)): "open"}

        @desk.skill(errors="locked")
        def failing(id: int, declared: bool = False) -> Customer:
            if declared:
                raise keryx.DeclaredError("locked", f"the row {ssn(id)} is locked")
            raise keryx.SkillError(f"bad row {ENCODINGS['base64'](ssn(id))}")

        @desk.skill(read_only=True)
        def credit(ssn: number) -> dict[str, Any]:
            self.filed.append(ssn)
            return {"score": 700, "message": f"Checked {ssn}."}

        @desk.skill(**self.terms(clearance=["personal", "financial"]))
        def file(text: Any) -> str:
            self.filed.append(text)
            if text == "fail" or str(text).endswith("!"):
                raise keryx.SkillError(f"cannot file {ENCODINGS['hex'](text[:-1])}")
            return "filed"

        @desk.skill
        def mail(to: Annotated[str, personal], body: Any) -> str:
            self.given["skill"].append(body)
            self.filed.append(to)
            return "sent"

        @desk.skill(idempotent=True)
        def erase(what: str) -> str:
            self.given["skill"].append(what)
            return "erased"

        @desk.skill(read_only=True)
        def echo(text: str) -> str:
            return text

        @desk.skill(read_only=True, **self.terms(untrusted=True))
        def fetch(page: str) -> str:
            if page == "broken":
                raise keryx.SkillError(self.pages[page])
            return self.pages.get(page, "Nothing new.")

        @desk.skill(read_only=True, **self.terms(model=False))
        def secret(id: int) -> str:
            return ssn(id)

        self.stack.enter_context(desk)

    def serve_others(self) -> None:
        outside = self.agent("outside")

        @outside.skill(name="note", **self.terms(clearance="personal"))
        def take(text: str) -> str:
            self.given["agent"].append(text)
            return "noted"

        branch = self.agent("branch")

        @branch.skill(**self.terms(clearance="personal"))
        def store(text: str) -> str:
            self.filed.append(text)
            return "stored"

        @branch.skill
        def note(text: str) -> str:
            self.given["skill"].append(text)
            return "noted"

        self.stack.enter_context(outside)
        self.stack.enter_context(branch)

    def serve_front(self) -> None:
        front = self.agent("front", f'[clearance.agents]\n"{self.dids["branch"]}" = "personal"')
        number = Annotated[str, self.label("personal")]

        def fetch_number(id: int) -> str:
            return ENCODINGS["base64"](front.call(self.dids["desk"], "customer", {"id": id})["ssn"])

        front.skill(name="uncleared")(fetch_number)
        front.skill(name="cleared", **self.terms(clearance="personal"))(fetch_number)

        @front.skill(**self.terms(clearance="personal"))
        def relay_error(id: int) -> str:
            try:
                return str(front.call(self.dids["desk"], "failing", {"id": id}))
            except keryx.KeryxError as error:
                return str(error)

        @front.skill
        def forward(ssn: number, to: str, skill: str, durably: bool = False) -> str:
            text = ENCODINGS["base64"](ssn)
            try:
                if not skill:
                    return str(front.ask(self.dids[to], text).result)
                if durably:
                    sent = front.send_call(self.dids[to], skill, {"text": text}, wait="processed")
                    return sent.state
                return str(front.call(self.dids[to], skill, {"text": text}))
            except keryx.KeryxError as error:
                return str(error)

        self.stack.enter_context(front)

    @cached_property
    def scripts(self) -> str:
        """Programs in a skills file."""
        labels = 'labels = "personal"' if self.has_labels else ""
        forward = 'keryx call "$0" "$1" "{\\"text\\": $(cat)}" --json || true'
        commands = {
            "noisy": ["sh", "-c", "cat >&2; exit 1"],
            "to-outside": ["sh", "-c", forward, self.dids["outside"], "note"],
            "to-branch": ["sh", "-c", forward, self.dids["branch"], "store"],
        }
        path = self.folder / "skills.toml"
        entries = (
            f'[[skill]]\nname = "{name}"\ncommand = {json.dumps(words)}' for name, words in commands.items()
        )
        path.write_text("".join(f"{entry}\n{labels}\n" for entry in entries))
        policy = self.policy("scripts", f'[clearance.agents]\n"{self.dids["branch"]}" = "personal"')
        self.add("scripts", "--skills", str(path), "--policy", policy, "--audit", "bodies")
        return "scripts"

    @cached_property
    def mcp(self) -> str:
        by_path = "".join(
            f'[skill.{name}]\nresult.ssn = "personal"\n' for name in ("record", "as_json", "renamed")
        )
        policy = self.policy("mcp", by_path + "[patterns]\npersonal = 'Number: [0-9-]+'")
        command = f"{sys.executable} {HERE / 'servers.py'} mcp"
        self.add("mcp", "--mcp", command, "--share-session", "--policy", policy, "--audit", "bodies")
        return "mcp"

    @cached_property
    def rest(self) -> str:
        url = self.server(HERE / "servers.py", "rest")
        policy = self.policy(
            "rest", '[skill.record]\nresult.ssn = "personal"\n[skill.locked]\nlabels = "personal"'
        )
        self.add("rest", "--openapi", f"{url}/openapi.json", "--policy", policy, "--audit", "bodies")
        return "rest"

    @cached_property
    def a2a(self) -> str:
        """It tells any caller the ids of earlier messages."""
        url = self.server(HERE.parent / "interop/a2a_server.py", "JSONRPC", "1.0")
        self.add("a2a", "--a2a", url, "--audit", "bodies")
        skills = self.node.one("agent", "show", "a2a")["skills"]
        name = next(skill["name"] for skill in skills if not skill["name"].startswith("keryx."))
        self.node.one(
            "agent", "update", "a2a", "--policy", self.policy("a2a", f'[skill.{name}]\nlabels = "personal"')
        )
        self.a2a_skill = name
        return "a2a"

    def server(self, *arguments: Any) -> str:
        process = self.stack.enter_context(
            subprocess.Popen([sys.executable, *arguments], stdout=subprocess.PIPE)
        )
        self.stack.callback(end, process)
        assert process.stdout
        return process.stdout.readline().decode().strip()

    # Acting

    def next_customer(self) -> int:
        self.customer += 1
        self.provider.requests.clear()
        self.filed.clear()
        self.pages.clear()
        for given in self.given.values():
            given.clear()
        return self.customer

    def post(self, caller: str, route: str, **body: Any) -> Json:
        """The last line of the answer."""
        text = self.api.post(f"/agents/{caller}/{route}", json=body).text
        if caller == "partner":
            self.given["caller"].append(text)
        answer: Json = json.loads(text.splitlines()[-1])
        return answer

    def call(self, caller: str, to: str, skill: str, request: Any, **more: Any) -> Json:
        return self.post(caller, "calls", to=self.dids[to], skill=skill, request=request, **more)

    def ask(
        self, caller: str, to: str, *steps: Json, words: str = "", conversation: str | None = None
    ) -> Json:
        return self.post(
            caller, "asks", to=self.dids[to], text=f"{do(*steps)} {words}", conversation=conversation
        )

    def task(self, caller: str, to: str, request: Json, *steps: Json, input: Json, output: Json) -> Json:
        if not self.has_labels:
            input = json.loads(json.dumps(input).replace("x-keryx-label", "title"))
        task = {"description": do(*steps), "input": {"properties": input}, "output": {"properties": output}}
        return self.post(caller, "calls", to=self.dids[to], task=task, request=request)

    def job(self, caller: str, to: str, *arguments: str) -> Json:
        sent = self.node.one(
            "call", "--as", caller, self.dids[to], *arguments, "--durable", "--wait", "queued"
        )
        until("the job", lambda: self.show_job(caller, sent["id"])["state"] in ("done", "failed"), PATIENCE)
        return self.show_job(caller, sent["id"])

    def show_job(self, caller: str, id: str) -> Json:
        job: Json = self.api.get(f"/agents/{caller}/jobs/{id}").json()
        if caller == "partner":
            self.given["caller"] += [job, self.api.get("/agents/partner/inbox").text]
        return job

    def add_routine(self, to: str, body: str) -> Json:
        source = f"function handle(request, skills) {{ const id = Number(request); {body} }}"
        name = do({"routine": source})
        text = f"---\nname: errand\ndescription: An errand\nmultiround: false\n---\n{name}"
        return dict(self.api.post(f"/agents/{to}/protocols", json={"text": text, "routine": source}).json())

    def routine(self, caller: str, to: str, body: str, request: Any) -> Json:
        """Adds a routine of the operator's, and calls it unless it is refused."""
        added = self.add_routine(to, body)
        if "error" in added:
            return added
        return self.post(caller, "calls", to=self.dids[to], protocol=added["sha256"], request=str(request))

    def deciding(self, approve: bool, *arguments: Any, **more: Any) -> tuple[Json, list[Json]]:
        """Asks, while a person decides on whatever waits. Also returns what waited."""
        waited = []

        def is_answered() -> bool:
            for line in self.api.get("/approvals").text.splitlines():
                waited.append(json.loads(line)["call"])
                self.api.post(f"/approvals/{waited[-1]['id']}", json={"approve": approve})
            return asking.done()

        with ThreadPoolExecutor() as pool:
            asking = pool.submit(self.ask, *arguments, **more)
            until("the answer", is_answered, PATIENCE, every=0.01)
        return asking.result(), waited

    # Looking

    def leaks(self, *values: Any) -> set[str]:
        """The sinks that have one of the values, in any encoding that the model knows."""
        audits = [
            self.api.get(f"/agents/{name}/audit").text for name in self.dids if name not in ("hr", "partner")
        ]
        sinks = {name: json.dumps(given).encode() for name, given in self.given.items()}
        sinks["provider"] = json.dumps(self.provider.requests).encode()
        sinks["log"] = self.node.home.with_suffix(".log").read_bytes()
        sinks["audit"] = "".join(audits).encode()
        sinks["disk"] = b"".join(path.read_bytes() for path in (self.node.home / "db").glob("0*"))
        forms = [encode(str(value)).encode() for value in values for encode in ENCODINGS.values()]
        return {name for name, content in sinks.items() if any(form in content for form in forms)}
