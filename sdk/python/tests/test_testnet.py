"""Driving a testnet from Python."""

import csv
import subprocess
import sys
from pathlib import Path

import keryx
import pytest
from harness import until
from keryx import Testnet
from network import PATIENCE

EXAMPLE = Path(__file__).parents[3] / "examples/testnet/localise.py"


def answers(caller, did):
    try:
        return caller.call(did, "double", {"n": 4}, timeout=1) == 8
    except (keryx.Unreachable, keryx.Timeout, keryx.OutcomeUnknown):
        return False


@pytest.mark.parametrize("mode", ["memory", "processes"])
def test_python_agents_feel_each_fault_and_the_report_has_the_programs_own_measurements(tmp_path, mode):
    with Testnet(3, mode=mode, params={"fanout": 2}, out=tmp_path) as net:
        server = net.blocking_agent(1, "server", allow="anyone")
        caller = net.blocking_agent(2)

        @server.skill
        def double(n: int) -> int:
            return 2 * n

        did = server.did
        assert caller.call(did, "double", {"n": 21}) == 42
        assert caller.did == net.nodes[2].agents[0]
        for number, (fault, mend) in enumerate([(net.crash, net.restart), (net.partition, net.heal)]):
            fault(1)
            assert not answers(caller, did)
            net.record("faults", number + 1)
            mend()
            until("the server to answer again", lambda: answers(caller, did), PATIENCE)

        assert net.step("call", from_=[2], to="hosts", count=5)["success"] == 1
        figures = net.figures()
        assert (figures["call.count"], figures["own.faults"]) == (5, 2)
        summary = net.report()
        assert (summary["params"], summary["points"][0]["setup"]["mode"]) == ({"fanout": "2"}, mode)
        net.crash(net.nodes[2])
        with pytest.raises((keryx.NodeNotRunning, keryx.OutcomeUnknown)):
            caller.call(did, "double", {"n": 1})
        home = net.nodes[0].home
    assert not home.exists()
    with (tmp_path / "events.csv").open() as events:
        rows = [(row["kind"], row["measured"]) for row in csv.DictReader(events)]
    assert rows.index(("crash", "")) < rows.index(("measurement", "1.0")) < rows.index(("partition", ""))
    assert "faults</figcaption>" in (tmp_path / "report.html").read_text()


def test_a_mistake_is_named_and_the_testnet_goes_on(tmp_path):
    scenario = tmp_path / "pair.toml"
    scenario.write_text("version = 1\n[params]\nn = 5\n[[group]]\nname = 'all'\nnodes = '$n'\n")
    with pytest.raises(keryx.InvalidInput, match=r"pair\.toml, line 4: a testnet has 2 to"):
        Testnet(scenario=scenario, params={"n": 1}).start()
    with Testnet(scenario=scenario, params={"n": 2}, out=tmp_path) as net:
        for mistake, cause in [
            (lambda: net.crash(2), "no node 2; they are numbered 0 to 1"),
            (lambda: net.crash([]), "names no node"),
            (lambda: net.crash("al"), 'no group "al"'),
            (lambda: net.agent(-1), "no node -1"),
            (lambda: net.step("shape", latency=5), "did you mean `latency_ms`"),
            (lambda: net.step("heal", share=0.5), "takes no `share`"),
            (lambda: net.record("speed", float("nan")), "not a finite number"),
        ]:
            with pytest.raises(keryx.InvalidInput, match=cause):
                mistake()
        for _ in range(2):
            assert net.step("send", count=2, wait="delivered")["success"] == 1
        mail = net.step("collect")
        assert (mail["sent"], mail["lost"], mail["repeated"]) == (4, 0, 0)


def test_the_nodes_end_with_a_program_that_is_killed(tmp_path):
    script = "import keryx; net = keryx.Testnet(2).start(); print(net.nodes[1].home, flush=True); input()"
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", script], cwd=tmp_path, text=True, **pipes) as program:
        home = Path(program.stdout.readline().strip())
        assert (home / "api.url").exists()
        program.kill()
    until("the testnet to delete its nodes", lambda: not home.parent.exists(), PATIENCE)


def test_the_examples_robots_agree(tmp_path):
    command = [sys.executable, EXAMPLE, "--robots", "4", "--out", tmp_path]
    assert "Healed: all agree" in subprocess.run(command, check=True, capture_output=True, text=True).stdout
    with (tmp_path / "events.csv").open() as events:
        gaps = [float(row["measured"]) for row in csv.DictReader(events) if row["measured"]]
    assert gaps[0] > 1 and gaps[-1] == 0
